"""The space that a robot takes up: its links, its attachments, and the tools that were learnt on its flanges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import Array, apply
from dspdh_ros.pose import Pose
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.mesh import Mesh
from dspdh_ros.safety.shapes import Attachments, Shape
from dspdh_ros.safety.solid import Solid, profile_of, revolved
from dspdh_ros.sensing.camera import Camera

_SAMPLES_PER_M2, _MOST_SAMPLES = 150_000, 300_000
_MOST_LOADS = 16
_ROUGHLY_PLACED = 0.06
"""Metres by which a link may be off whose place is fitted, although its keypoint is too loose to be given."""
_NOISE_MARGIN = 0.05
"""The most by which a noisy camera widens the margin, in metres."""


class Body(NamedTuple):
    """Something rigid that a link carries."""

    link: int
    exact: Solid
    swept: Solid
    """All that it covers as the link's joint turns, if that angle may be unknown; else the same as `exact`."""


class Clusters(NamedTuple):
    """The surface points of several solids, each in its own frame, for compiled code."""

    points: Array
    links: Array
    starts: Array
    """(C + 1,): where each cluster's points begin."""
    spheres: Array
    solids: Array
    """(C,): the solid that each cluster belongs to."""


@dataclass(frozen=True, eq=False)
class PlacedEnvelope:
    """A robot's envelope at one instant, in one camera's optical frame."""

    solids: tuple[Solid, ...]
    links: Array
    """(S,): the link that carries each solid."""
    poses: Array
    """(S, 4, 4): its `camera_from_link`."""
    margin: float
    noise: float
    """The median distance of the robot's readings from its surface, or 0 if it is not seen."""
    whole: bool
    """Whether the place of every part is known. Those that are not known are left out."""
    _pixels: dict[Camera, Array] = field(default_factory=dict, init=False)

    @cached_property
    def clusters(self) -> Clusters:
        """Of all the solids."""
        return _joined(self.solids)

    @cached_property
    def spheres(self) -> Array:
        """(C, 4): spheres in the camera's frame that cover the surface."""
        spheres = self.clusters.spheres.copy()
        spheres[:, :3] = apply(self.poses[self.clusters.solids], spheres[:, :3])
        return spheres

    def pixels(self, camera: Camera) -> Array:
        """(C, 2): where the camera sees the spheres' centres. It is worked out once, since distortion is slow."""
        if camera not in self._pixels:
            self._pixels[camera] = np.ascontiguousarray(camera.project(self.spheres[:, :3].astype(float)))
        return self._pixels[camera]

    def moved(self, new_from_old: Array) -> "PlacedEnvelope":
        """The same in another frame."""
        return replace(self, poses=new_from_old @ self.poses)


@lru_cache(maxsize=32)
def _joined(solids: tuple[Solid, ...]) -> Clusters:
    return Clusters(
        np.vstack([solid.points for solid in solids]),
        np.concatenate([solid.links for solid in solids]),
        np.cumsum(np.concatenate([[0], *(solid.counts for solid in solids)])),
        np.vstack([solid.spheres for solid in solids]),
        np.repeat(np.arange(len(solids)), [len(solid.counts) for solid in solids]),
    )


class _Load:
    """Shapes that are attached and detached together."""

    def __init__(self, envelope: "Envelope", shapes: Sequence[Shape], from_file: bool = True) -> None:
        self._envelope, self.shapes, self.from_file = envelope, shapes, from_file

    @cached_property
    def bodies(self) -> list[Body]:
        surface = Mesh.of([shape.mesh for shape in self.shapes])
        return self._envelope.bodies_of(surface, np.array([shape.link for shape in self.shapes]))


class Envelope:
    """Where the roll of a hand is not known, it stands for everything that the hand could be covering."""

    def __init__(self, robot: Robot, margin: float, attachments: Attachments) -> None:
        self.robot, self._margin, kinematics = robot, margin, robot.kinematics
        rolls = kinematics.variable_link[~robot.shaping & kinematics.revolute]
        hinges = np.union1d(
            np.append(0, rolls), np.flatnonzero(np.isin(kinematics.tree.variable, np.flatnonzero(robot.shaping)))
        )
        # Slides that move no keypoint, such as fingers, ride on the body before them, over their whole travel.
        self.carriers = (kinematics.below[:, hinges] * (hinges + 1)).max(1) - 1
        """For each link, the one whose pose places it."""
        for link in rolls[::-1]:
            self.carriers[kinematics.below[:, link]] = link
        moving = np.unique(self.carriers)[1:]
        turning = np.intersect1d(moving, kinematics.variable_link[kinematics.revolute])
        self.flanges: list[int] = [link for link in moving.tolist() if kinematics.below[moving, link].sum() == 1]
        """The last body of each limb."""
        self._on_base = [link for link in turning.tolist() if self.carriers[kinematics.tree.parent[link]] == 0]
        self._in_place = np.isin(self.carriers, [0, *self._on_base])
        """A mask of the links that at most turn on the base."""
        self._held = self._in_place[robot.keypoint_links[: len(robot.names)]]
        self._sweeping = {*rolls.tolist(), *self._on_base}
        self._at_zero = kinematics.forward(np.zeros(len(kinematics.variables)))
        self._loads = {name: _Load(self, shapes) for name, shapes in attachments.shapes.items()}
        self.attached = tuple(name for name in self._loads if name not in attachments.detached)
        """The names of the loads that the robot carries now. The attachments that have none are called ""."""

    @cached_property
    def bodies(self) -> list[Body]:
        """The robot's own. They are built on first use, which takes about a second."""
        return self.bodies_of(self.robot.surface)

    @property
    def shapes(self) -> list[Shape]:
        """Of all that is attached."""
        return [shape for name in self.attached for shape in self._loads[name].shapes]

    def attach(self, name: str, shapes: Sequence[Shape] | None) -> None:
        """Carry a load. Without shapes, it is one that has been declared before."""
        if shapes is None or not name:
            self._require(name)
        elif name not in self._loads and len(self.attached) >= _MOST_LOADS:
            raise DspdhError(f"{_MOST_LOADS} loads are attached, which is the limit: detach one first")
        else:
            spare = [key for key, load in self._loads.items() if not load.from_file and key not in self.attached]
            for key in spare[:-_MOST_LOADS]:  # a line that names each of its parts must not fill the memory
                del self._loads[key]
            self._loads[name] = _Load(self, shapes, from_file=False)
        self.attached = tuple(dict.fromkeys([*self.attached, name]))

    def detach(self, name: str) -> None:
        """Put a load down. It may be down already."""
        self._require(name)
        self.attached = tuple(key for key in self.attached if key != name)

    def _require(self, name: str) -> None:
        if not name or name not in self._loads:
            known = ", ".join(filter(None, self._loads)) or "none"
            raise DspdhError(f"no load is named {name!r:.80}; those that have been declared are: {known}")

    def prepare(self) -> None:
        """Build every solid that is not yet built."""
        _ = self.bodies, [load.bodies for load in list(self._loads.values())]

    def tool_bodies(self, profiles: Mapping[str, Array]) -> list[Body]:
        """Solids of revolution about the axes of the named links' joints."""
        links = {self.robot.kinematics.link(name): profile for name, profile in profiles.items()}
        solids = {link: self._revolved(link, profile) for link, profile in links.items()}
        return [Body(link, solid, solid) for link, solid in solids.items()]

    def bodies_of(self, surface: Mesh, link_of_piece: Array | None = None) -> list[Body]:
        """A surface sorted by the links that carry it. By default its pieces are the robot's links."""
        kinematics, bodies = self.robot.kinematics, []
        points, links = surface.sample(min(int(surface.areas().sum() * _SAMPLES_PER_M2) + 100, _MOST_SAMPLES))
        links = links if link_of_piece is None else link_of_piece[links]
        low, high = kinematics.span
        stops = [kinematics.forward(np.where(kinematics.revolute, 0, low + (high - low) * s)) for s in (0, 0.5, 1)]
        for link in np.unique(self.carriers[links]).tolist():
            own = self.carriers[links] == link
            relative = np.array([np.linalg.inv(poses[link]) @ poses for poses in stops])
            slides = np.ptp(relative, axis=0)[np.unique(links[own])].max() > 1e-6
            local = [apply(poses[links[own]], points[own]) for poses in relative[: 3 if slides else 1]]
            exact = swept = Solid.of(np.vstack(local), np.tile(links[own], len(local)), self._margin + _NOISE_MARGIN)
            if link in self._sweeping:
                swept = self._revolved(link, profile_of(np.vstack(local), kinematics.tree.axis[link]))
            bodies.append(Body(link, exact, swept))
        return bodies

    def _revolved(self, link: int, profile: Array) -> Solid:
        points = revolved(profile, self.robot.kinematics.tree.axis[link])
        return Solid.of(points, np.full(len(points), link), self._margin + _NOISE_MARGIN)

    def place(self, pose: Pose, tools: Sequence[Body], earlier_base: Array) -> PlacedEnvelope:
        """The envelope at a pose. `earlier_base` is the last `camera_from_base` that was known, or NaN.

        An arm often hides its own base. That stands still, so it is then taken to be where it was, and the link on it
        to be at any angle.
        """
        poses, turned = pose.fitted_poses.copy(), np.isfinite(pose.link_poses[:, 0, 0])
        known = np.isfinite(poses[:, 0, 0])
        turned[self._on_base] = known[self._on_base]
        if known.any() and not known[0]:
            poses[0] = earlier_base
        for link in self._on_base:
            if not known[link]:
                poses[link] = poses[0] @ self._at_zero[link]
        known = np.isfinite(poses[:, 0, 0])
        bodies = [*self.bodies, *tools, *(body for name in self.attached for body in self._loads[name].bodies)]
        placed = [body for body in bodies if known[body.link]]
        links = np.array([body.link for body in placed], np.int64)
        noise = pose.residual if pose.residual > 0 else 0.0
        # Readings that scatter further round the surface than a Kinect's need a wider margin.
        margin = self._margin + min(max(7 * (noise - 0.003), 0), _NOISE_MARGIN)
        solids = tuple(body.exact if turned[body.link] else body.swept for body in placed)
        return PlacedEnvelope(solids, links, poses[links], margin, noise, len(placed) == len(bodies))

    def gaps(self, pose: Pose) -> Array:
        """Which links are not placed although they move, as a mask."""
        return np.asarray(np.isnan(pose.fitted_poses[:, 0, 0]) & ~self._in_place)

    def bridged(self, pose: Pose, earlier: Pose) -> Pose | None:
        """The pose with its gaps filled from an earlier one, if a link further out is placed beyond each of them."""
        gaps, placed = self.gaps(pose), np.isfinite(pose.fitted_poses[:, 0, 0])
        if not self.robot.kinematics.below[placed][:, gaps].any(0).all():
            return None
        return replace(pose, fitted_poses=np.where(gaps[:, None, None], earlier.fitted_poses, pose.fitted_poses))

    def doubt(self, pose: Pose) -> float:
        """Metres by which the placed envelope may be off: the largest bound of a keypoint."""
        bounds = np.where(np.isfinite(pose.uncertainty), pose.uncertainty, np.where(self._held, 0, _ROUGHLY_PLACED))
        return float(bounds.max())
