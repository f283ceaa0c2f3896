"""Randomly generated serial arms of all sizes and proportions, for training the general network.

An arm is designed standing straight up with a length of about 1, and is then scaled. Its hinges turn about y.
"""

import math
from itertools import pairwise

import numpy as np

from dspdh_ros.geometry import Array, rigid
from dspdh_ros.robot.arm import find_arm
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.kinematics import Joint, Kinematics
from dspdh_ros.robot.mesh import BOX, SHAPES, Mesh
from dspdh_ros.simulation.props import between

_X, _Y, _Z = np.eye(3)
_SIDES = 12
"""The number of vertices round a tube."""
_LENGTHS = (0.55, 2.8)
"""The range of an arm's length, in metres."""
_DESK_LENGTHS = (0.32, 0.65)
"""The same for a desk arm."""


def invent_arm(rng: np.random.Generator) -> Robot:
    """A random arm of five to seven axes, whose keypoints are its five arm points."""
    size = _LENGTHS[0] * (_LENGTHS[1] / _LENGTHS[0]) ** rng.beta(2, 2)
    return _robot(*_Designer(rng).build(size), size)


def invent_desk_arm(rng: np.random.Generator) -> Robot:
    """A random small arm of five or six axes, made of hobby servos and brackets."""
    size = between(rng, *_DESK_LENGTHS)
    return _robot(*_DeskDesigner(rng).build(size), size)


def _robot(kinematics: Kinematics, surface: Mesh, size: float) -> Robot:
    return Robot("invented", kinematics, surface, find_arm(kinematics, surface).keypoints, (), (0.9 * size, 2.3 * size))


def _tube(centres: Array, radii: Array, flatness: float, squareness: float) -> tuple[Array, Array]:
    """The (vertices, faces) of a closed tube through `centres`.

    Its section is a superellipse, which is `flatness` times as wide along y as across it. `squareness` runs from 0
    for an ellipse to 1 for a rectangle.
    """
    tangents = np.gradient(centres, axis=0)
    tangents /= np.maximum(np.linalg.norm(tangents, axis=1, keepdims=True), 1e-9)
    run = centres[-1] - centres[0]
    across = np.cross(tangents, _X if abs(run[0]) < 0.8 * np.linalg.norm(run) else _Z)
    across /= np.maximum(np.linalg.norm(across, axis=1, keepdims=True), 1e-9)
    angles = (np.arange(_SIDES) + 0.5) * 2 * np.pi / _SIDES
    u, v = (np.sign(wave) * abs(wave) ** (1 - squareness) for wave in (np.cos(angles), np.sin(angles)))
    section = flatness * u[:, None] * across[:, None] + v[:, None] * np.cross(tangents, across)[:, None]
    rings = centres[:, None] + radii[:, None, None] * section
    vertices = np.concatenate([centres[:1].repeat(_SIDES, 0), *rings, centres[-1:].repeat(_SIDES, 0)])
    a = np.arange(len(vertices) - _SIDES)
    b = a - a % _SIDES + (a + 1) % _SIDES
    sides = np.column_stack([a, b, a + _SIDES])[_SIDES:], np.column_stack([b, b + _SIDES, a + _SIDES])[:-_SIDES]
    return vertices, np.concatenate(sides)


class _Designer:
    """Adds joints from the base upwards. Each shape belongs to the link of the latest joint."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._joints: list[tuple[Array, Array, tuple[float, float] | None]] = []
        self._shapes: list[list[tuple[Array, Array]]] = [[]]
        self._squareness = between(rng, 0.2, 0.85) if rng.random() < 0.3 else 0.0
        self._roundness = between(rng, 0.05, 1.0)

    def build(self, size: float) -> tuple[Kinematics, Mesh]:
        """Design an arm, and scale it by `size`."""
        rng = self._rng
        layout = rng.choice(("seven", "stacked", "industrial", "six", "five"), p=(0.36, 0.22, 0.17, 0.17, 0.08))
        height = between(rng, 0.08, 0.33)
        upper_arm = between(rng, 0.27, 0.42)
        forearm = upper_arm * between(rng, 0.75, 1.25)
        hand = between(rng, 0.05, 0.17)
        girth = between(rng, 0.036, 0.075) * (1.25 if layout == "industrial" else 1)
        radii = girth * np.cumprod([1, between(rng, 0.7, 1), between(rng, 0.65, 1), between(rng, 0.65, 1)])
        radii = np.maximum(radii, 0.024)
        ahead = between(rng, 0.02, 0.14) if rng.random() < (0.8 if layout == "industrial" else 0.1) else 0.0
        shoulder = ahead * _X + max(height, 1.7 * girth) * _Z
        self._base(shoulder, girth, layout == "industrial")
        if layout == "stacked":
            flange, heading = self._stacked_arm(shoulder, upper_arm, forearm, radii)
        else:
            offset = between(rng, 0.02, 0.09) if rng.random() < 0.5 else 0.0
            elbow = shoulder + upper_arm * _Z
            if layout == "seven":
                elbow += offset * _X
            wrist = elbow + forearm * _Z - offset * between(rng, 0.7, 1.5) * _X
            self._joint(shoulder, _Y, (-between(rng, 1.5, 2.3), between(rng, 1.7, 2.3)))
            self._limb(shoulder, elbow, radii[0], radii[1], shoulder if layout == "seven" else None)
            self._joint(elbow, _Y, (-2.5 if rng.random() < 0.55 else -0.2, between(rng, 2.1, 2.8)))
            if layout == "industrial":  # the wrist's motors stand out behind the elbow
                self._housing(elbow * (0, 1, 1) + wrist[0] * _X, _Z, radii[1] * 1.1, radii[1] * between(rng, 1, 2.6))
            self._limb(elbow, wrist, radii[1], radii[2], None if layout == "five" else wrist)
            flange, heading = self._wrist(wrist, hand, radii[2], radii[3])
        self._joint(flange, heading, (-np.pi, np.pi))
        self._rod(flange - 0.02 * heading, flange, radii[3] * between(rng, 0.6, 1))
        if rng.random() < 0.35:
            self._gripper(flange, heading, 1 / math.sqrt(size))
        return self._assemble(size)

    def _base(self, shoulder: Array, radius: float, heavy: bool) -> None:
        """Add the pedestal, the first joint and the shoulder's housing."""
        rng = self._rng
        neck = (shoulder[2] - radius) * between(rng, 0.4, 0.9) * _Z
        foot = radius * between(rng, 1, 2 if heavy else 1.6)
        widths = np.array([foot, between(rng, radius, foot), radius * between(rng, 1, 1.15)])
        self._add(np.linspace(0 * _Z, neck, 3), widths, squareness=0.7 if rng.random() < 0.25 else 0.0)
        if rng.random() < 0.5:
            self._rod(0 * _Z, between(rng, 0.008, 0.025) * _Z, foot * between(rng, 1, 1.35), 0.8 * rng.integers(2))
        if rng.random() < 0.35:  # a connector box
            self._rod(0.3 * neck, 0.3 * neck - foot * between(rng, 1.1, 1.7) * _X, 0.3 * neck[2], 0.8)
        self._joint(neck, _Z, (-np.pi, np.pi))
        self._rod(neck, shoulder, radius * between(rng, 0.9, 1.3 if heavy else 1.05), self._squareness)
        self._housing(shoulder, _Y, radius, radius * between(rng, 0.9, 1.4))

    def _stacked_arm(self, shoulder: Array, upper_arm: float, forearm: float, radii: Array) -> tuple[Array, Array]:
        """Add an arm like Universal Robots': tubes side by side, and three wrist housings at right angles.

        Returns the flange's position and the direction of its axis.
        """
        rng = self._rng
        slim = between(rng, 0.65, 1)
        side = _Y * rng.choice((-1, 1))
        out = side * radii[0] * between(rng, 1.9, 2.5)
        back = out - side * (radii[1] + radii[2]) * between(rng, 1, 1.4)
        elbow, end = shoulder + upper_arm * _Z, shoulder + (upper_arm + forearm) * _Z
        for start, stop, shift, (thick, thin), swing in (
            (shoulder, elbow, out, radii[:2], 1.9),
            (elbow, end, back, radii[1:3], 2.7),
        ):
            self._joint(start, _Y, (-swing, swing))
            self._housing(start + shift, _Y, thick, 1.25 * thick)
            self._add(np.linspace(start, stop, 2) + shift, slim * np.array([between(rng, thin, thick), thin]))
            self._housing(stop + shift, _Y, thin, 1.3 * thin)
        radius = radii[2]
        wrist = end + back + side * radius * between(rng, 2.1, 3)
        self._joint(end, _Y, (-np.pi, np.pi))
        self._rod(end + back, wrist, 0.9 * radius)
        self._housing(wrist, _Z, radius, 1.3 * radius)
        self._joint(wrist, _Z, (-np.pi, np.pi))
        last = wrist + _Z * radius * between(rng, 2.1, 3)
        flange = last + side * radius * between(rng, 1.8, 3)
        self._rod(wrist, last, 0.9 * radius)
        self._housing(last, _Y, radius, 1.3 * radius)
        self._rod(last, flange - 0.015 * side, 0.9 * radius)
        return flange, side

    def _limb(self, start: Array, end: Array, thick: float, thin: float, roll: Array | None) -> None:
        """Add the limb between two hinges. It is straight, passes to one side of them, or forks round them.

        If `roll` is given, a joint part of the way along turns about the vertical through that point.
        """
        rng = self._rng
        share = between(rng, 0.25, 0.65)
        middle = start + share * (end - start)
        if roll is not None:
            middle[:2] = roll[:2]
        waist = (thick + share * (thin - thick)) * between(rng, 0.65, 1.05)
        flatness = between(rng, 0.7, 1.25) if self._squareness else 1.0
        sideways = rng.choice((-1, 1))
        beside = roll is None and rng.random() < 0.45
        if beside:
            middle = middle + sideways * _Y * thick * between(rng, 1, 1.7)
        for hinge, radius in ((start, thick), (end, thin)):
            if hinge is end and roll is not None:
                self._joint(middle, _Z, (-np.pi, np.pi))
            style = rng.choice(("straight", "side", "fork"), p=(0.3, 0.5, 0.2))
            shifts = {"straight": [0.0], "side": [sideways * between(rng, 0.4, 1.5)], "fork": [-0.9, 0.9]}[style]
            along = np.linspace(0, 1, 6)[:, None]
            for shift in [middle[1] / radius] if beside else shifts:
                tip = hinge + shift * radius * _Y
                bend = along**2 * (3 - 2 * along) * (1, 1, 0) + along * _Z
                widths = waist + (radius * between(rng, 0.75, 1) - waist) * along[:, 0]
                self._add(middle + (tip - middle) * bend, widths, flatness * (0.5 if len(shifts) > 1 else 1))
                self._housing((hinge + tip) / 2, _Y, radius, radius * between(rng, 0.75, 1.1) + abs(shift) * radius / 2)
            sideways = sideways if beside else rng.choice((-1, 1))

    def _wrist(self, wrist: Array, hand: float, thick: float, thin: float) -> tuple[Array, Array]:
        """Add the wrist's hinge and the last axis's housing, which may be offset. Return the flange and its axis."""
        rng = self._rng
        self._joint(wrist, _Y, (-2.1, 2.1))
        self._housing(wrist, _Y, thick * between(rng, 0.8, 1.05), thick)
        start = wrist
        if rng.random() < 0.35:
            start = wrist + (_X if rng.random() < 0.65 else _Y) * rng.choice((-1, 1)) * thick * between(rng, 1.5, 2.5)
            self._rod(wrist, start, 0.9 * thin)
            self._housing(start, _Z, thin, thin * between(rng, 1, 1.8))
        flange = start + max(hand, 1.5 * thick) * _Z
        widths = np.array([between(rng, thin, thick), thin * between(rng, 0.85, 1.2), thin * between(rng, 0.7, 1)])
        self._add(np.linspace(start, flange - 0.015 * _Z, 3), widths, squareness=0.0)
        return flange, _Z

    def _gripper(self, flange: Array, heading: Array, scale: float) -> None:
        rng = self._rng
        self._joint(flange, heading, None)
        palm = flange + heading * scale * between(rng, 0.04, 0.12)
        width, depth = scale * between(rng, 0.03, 0.09), scale * between(rng, 0.02, 0.04)
        self._add(np.linspace(flange, palm, 2), np.array([between(rng, depth, width), width]), depth / width, 0.6)
        opening, length = width * between(rng, 0.2, 1.1), scale * between(rng, 0.04, 0.11)
        for side in (-_X, _X):
            self._rod(palm + 0.6 * width * side, palm + opening * side + length * heading, 0.011 * scale, 0.8)

    def _joint(self, origin: Array, axis: Array, limits: tuple[float, float] | None) -> None:
        """Start a new link. Its joint is revolute, or fixed if there are no limits."""
        self._joints.append((origin, axis, limits))
        self._shapes.append([])

    def _add(self, centres: Array, radii: Array, flatness: float = 1.0, squareness: float | None = None) -> None:
        self._shapes[-1].append(_tube(centres, radii, flatness, self._squareness if squareness is None else squareness))

    def _rod(self, start: Array, end: Array, radius: float, squareness: float = 0.0) -> None:
        self._add(np.array([start, end]), np.full(2, radius), squareness=squareness)

    def _housing(self, centre: Array, axis: Array, radius: float, half_length: float) -> None:
        """Add a joint's cover, whose shape lies between a cylinder and a ball."""
        corner = self._roundness * min(radius, half_length) * 0.98
        angles = np.radians([0, 40, 75])
        along, radii = half_length - corner * (1 - np.sin(angles)), radius - corner * (1 - np.cos(angles))
        along, radii = np.concatenate([-along[::-1], along]), np.concatenate([radii[::-1], radii])
        self._add(centre + along[:, None] * axis, radii, squareness=0.5 * self._squareness)

    def _assemble(self, size: float) -> tuple[Kinematics, Mesh]:
        origins = [np.zeros(3), *(origin for origin, _, _ in self._joints)]
        joints = [
            Joint(
                f"joint{n + 1}",
                "revolute" if limits else "fixed",
                f"link{n}",
                f"link{n + 1}",
                rigid(translation=size * (origin - before)).tolist(),
                axis.tolist(),
                list(limits) if limits else None,
            )
            for n, ((before, origin), (_, axis, limits)) in enumerate(zip(pairwise(origins), self._joints, strict=True))
        ]
        pieces = []
        for origin, shapes in zip(origins, self._shapes, strict=True):
            link = Mesh.of(shapes)
            faces = link.faces + np.repeat(link.vertex_start[:-1], np.diff(link.face_start))[:, None]
            pieces.append((size * (link.vertices - origin), faces))
        return Kinematics(joints), Mesh.of(pieces)


class _DeskDesigner(_Designer):
    """Each joint is a box-shaped servo, whose shaft is near one end. Plates or a beam join it to the next."""

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__(rng)
        self._servo = between(rng, 0.03, 0.058) * np.array([between(rng, 0.55, 0.8), between(rng, 0.75, 1.1), 1])
        """A servo's half-sizes: across it, along its shaft, and along its length."""

    def build(self, size: float) -> tuple[Kinematics, Mesh]:
        rng = self._rng
        shoulder = np.array([between(rng, 0, 0.09) * (rng.random() < 0.6), 0, between(rng, 0.14, 0.3)])
        upper_arm = between(rng, 0.22, 0.36)
        elbow = shoulder + (between(rng, -0.03, 0.1) * (rng.random() < 0.7), 0, upper_arm)
        wrist = elbow + (between(rng, -0.02, 0.02), 0, upper_arm * between(rng, 0.8, 1.3))
        self._stand(shoulder)
        self._joint(shoulder, _Y, (-1.8, 1.8))
        self._bracket(shoulder, elbow, rolls=False)
        self._joint(elbow, _Y, (-between(rng, 0.2, 1.7), between(rng, 2.4, 3.0)))
        self._bracket(elbow, wrist, rolls=rng.random() < 0.2)
        self._joint(wrist, _Y, (-1.8, 1.8))
        roll = wrist + between(rng, 0.08, 0.16) * _Z
        self._plates(wrist, (wrist + roll) / 2)
        self._box(roll - self._servo[1] * _Z, self._servo[[0, 2, 1]] * rng.uniform(0.9, 1.3, 3))
        self._joint(roll, _Z, (-2.8, 2.8))
        self._hand(roll)
        return self._assemble(size)

    def _stand(self, shoulder: Array) -> None:
        """Add the foot, the first servo, the first joint and the shoulder's servo."""
        rng = self._rng
        neck = shoulder[2] * between(rng, 0.35, 0.65)
        back, foot = between(rng, 0, 0.07), rng.uniform(0.06, 0.14, 2)
        if rng.random() < 0.3:
            self._rod(0 * _Z, neck * _Z, foot[0])
        else:
            thickness = between(rng, 0.005, 0.025)
            self._box(np.array([-back, 0, thickness]), np.array([*foot, thickness]))
            height = neck * between(rng, 0.5, 0.8)
            self._box(np.array([-back, 0, height]), np.array([*(foot * rng.uniform(0.45, 0.85, 2)), height]))
        self._joint(neck * _Z, _Z, (-2.2, 2.2))
        self._box((neck * _Z + shoulder) / 2, abs(shoulder - neck * _Z) / 2 + self._servo * (1, 1.15, 0.2))
        self._box(shoulder - 0.5 * self._servo[2] * _Z, self._servo * (1, 2 if rng.random() < 0.15 else 1, 1))

    def _bracket(self, start: Array, end: Array, rolls: bool) -> None:
        """Add the link from one hinge to the next, with the next one's servo. An offset makes it L-shaped."""
        rng = self._rng
        corner = start * (1, 1, 0) + end * _Z
        fork = start + (corner - start) * (1 if rng.random() < 0.35 and not rolls else between(rng, 0.25, 0.5))
        self._plates(start, fork)
        self._box(fork, self._servo * (0.9, 1.2, 0.2))
        if rolls:
            self._box(fork, self._servo)
            self._joint(fork, _Z, (-np.pi, np.pi))
        self._box((fork + corner) / 2, (corner - fork) / 2 + self._servo * (*rng.uniform(0.4, 1.15, 2), 0.1))
        if abs(end[0] - start[0]) > 0.03:
            self._box((corner + end) / 2, np.maximum(self._servo[::-1], abs(end - corner) / 2 + self._servo[0]))
        else:
            self._box(end - 0.5 * self._servo[2] * _Z, self._servo)

    def _plates(self, start: Array, end: Array) -> None:
        """Add two plates that hold a servo's shaft from both sides."""
        half = abs(end - start) / 2 + (self._servo[0], between(self._rng, 0.004, 0.012), 0.6 * self._servo[0])
        for side in (-_Y, _Y):
            self._box((start + end) / 2 + side * (self._servo[1] + half[1]), half)

    def _hand(self, roll: Array) -> None:
        """Add the gripper. Its servo and a fixed jaw are part of the last link, or else it is a part of its own."""
        rng = self._rng
        if rng.random() < 0.3:
            self._rod(roll, roll + 0.015 * _Z, self._servo[0])
            self._gripper(roll + 0.015 * _Z, _Z, between(rng, 1, 1.6))
            return
        palm, length = roll + between(rng, 0.06, 0.1) * _Z, between(rng, 0.09, 0.18)
        self._box((roll + palm) / 2, np.append(self._servo[[2, 1]] * rng.uniform(1, 1.4, 2), (palm - roll)[2] / 2))
        widths = np.array([between(rng, 0.018, 0.035), between(rng, 0.006, 0.014)])
        root = self._servo[2] * between(rng, 0.5, 1) * _X
        self._add(np.array([palm - root, palm - 0.3 * root + length * _Z]), widths, squareness=0.8)
        self._joint(palm, _Z, None)
        opening = between(rng, -0.2, 1.2)
        tip = palm + root + length * np.array([math.sin(opening), 0, math.cos(opening)])
        self._add(np.array([palm + root - 0.02 * _Z, tip]), 0.8 * widths, squareness=0.8)

    def _box(self, centre: Array, half_sizes: Array) -> None:
        vertices, faces = SHAPES[BOX]
        self._shapes[-1].append((centre + vertices * half_sizes, faces))
