"""Everything in a scene but the robot, built from three shapes."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from dspdh_ros.geometry import Array
from dspdh_ros.robot.mesh import BALL, BOX, CYLINDER

Point = Sequence[float] | Array


class Props:
    """A growing list of shapes, each stretched between two points."""

    def __init__(self) -> None:
        self._rows: list[tuple[Any, ...]] = []

    def rod(self, shape: int, a: Point, b: Point, width: float, depth: float = 0, spin: float = 0) -> None:
        """A shape from `a` to `b`, of half-width `width` and half-depth `depth` (by default the same)."""
        self._rows.append((shape, *a, *b, width, depth or width, spin))

    def upright(self, shape: int, foot: Point, height: float, width: float, depth: float = 0, yaw: float = 0) -> None:
        """A shape that stands on `foot`."""
        self.rod(shape, foot, (foot[0], foot[1], foot[2] + height), width, depth, yaw)

    def ball(self, centre: Point, radius: float) -> None:
        """A sphere."""
        self.upright(BALL, (centre[0], centre[1], centre[2] - radius), 2 * radius, radius)

    def limb(self, joints: Sequence[Point], radius: float, taper: float = 1.0) -> None:
        """Cylinders through the points, rounded where they meet."""
        for a, b in pairwise(joints):
            self.rod(CYLINDER, a, b, radius)
            if radius > 0.02:
                self.ball(b, radius)
            radius *= taper

    def placed(self) -> tuple[Array, Array]:
        """Each prop's shape (N,), and the affine transform (N, 4, 4) that places it."""
        rows = np.array(self._rows, float).reshape(-1, 10)
        half = (rows[:, 4:7] - rows[:, 1:4]) / 2
        x, y, z = (half / np.maximum(np.linalg.norm(half, axis=1, keepdims=True), 1e-9)).T
        sign = np.where(z < 0, -1.0, 1.0)
        k = -1 / (sign + z)  # two unit vectors across the rod, without a special case for any direction
        across = np.stack([1 + sign * x * x * k, sign * x * y * k, -sign * x], 1)
        other = np.stack([x * y * k, sign + y * y * k, -y], 1)
        cos, sin = np.cos(rows[:, 9:]), np.sin(rows[:, 9:])
        poses = np.zeros((len(rows), 4, 4))
        poses[:, :3, 0] = (cos * across + sin * other) * rows[:, 7:8]
        poses[:, :3, 1] = (cos * other - sin * across) * rows[:, 8:9]
        poses[:, :3, 2], poses[:, :3, 3], poses[:, 3, 3] = half, rows[:, 1:4] + half, 1
        return rows[:, 0].astype(np.int64), poses


def between(rng: np.random.Generator, low: float, high: float) -> float:
    """One uniform number, several times quicker than `rng.uniform`."""
    return low + (high - low) * rng.random()


def direction(rng: np.random.Generator, bias: Point = (0, 0, 0), spread: float = 1.0) -> Array:
    """A random unit vector, drawn towards `bias`."""
    vector = rng.standard_normal(3) * spread + bias
    return np.asarray(vector / math.sqrt(vector @ vector))


def add_table(props: Props, rng: np.random.Generator, top: Point, floor: float, size: Point, yaw: float) -> None:
    """A table on legs, or a cabinet, whose top has its middle at `top` and half-sizes `size`."""
    x, y, z = top
    thickness = between(rng, 0.02, 0.1) if rng.random() < 0.75 else z - floor
    props.upright(BOX, (x, y, z - thickness), thickness, size[0], size[1], yaw)
    leg, cos, sin = between(rng, 0.015, 0.04), math.cos(yaw), math.sin(yaw)
    for a, b in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
        dx, dy = a * (size[0] - leg) * 0.95, b * (size[1] - leg) * 0.95
        props.upright(BOX, (x + cos * dx - sin * dy, y + sin * dx + cos * dy, floor), z - floor - 0.01, leg, 0, yaw)


def add_object(props: Props, rng: np.random.Generator, foot: Point, size: float) -> None:
    """Any shape up to about `size` across, standing or leaning."""
    shape, width, depth = int(rng.integers(3)), size * between(rng, 0.04, 0.5), size * between(rng, 0.04, 0.5)
    axis = direction(rng, (0, 0, 1), 0.7) if rng.random() < 0.3 else np.array([0, 0, 1.0])
    top = axis * size * between(rng, 0.1, 1.3) + foot
    props.rod(shape, foot, top, width, depth if shape != CYLINDER else 0, between(rng, 0, np.pi))


def add_person(props: Props, rng: np.random.Generator, foot: Point, yaw: float, stride: float = 0.15) -> None:
    """A standing or walking figure. The same generator state gives the same person."""
    height, girth = between(rng, 1.5, 1.95), between(rng, 0.85, 1.3)
    ahead, side = np.array([math.cos(yaw), math.sin(yaw), 0]), np.array([-math.sin(yaw), math.cos(yaw), 0])
    hips = np.array([0, 0, 0.52 * height]) + foot
    spine = direction(rng, ahead * between(rng, 0, 0.4) + (0, 0, 1), 0.05) * 0.3 * height
    neck = hips + spine
    props.rod(BALL, hips - 0.35 * spine, neck + 0.15 * spine, 0.13 * girth, 0.2 * girth, yaw)
    props.rod(CYLINDER, hips, neck - 0.1 * spine, 0.1 * girth, 0.16 * girth, yaw)
    props.rod(BALL, neck + 0.08 * spine, neck + 0.6 * spine, 0.1, 0.085, yaw)
    for sign in (-1, 1):
        hip, step = hips + side * sign * 0.09, ahead * sign * stride
        knee, ankle = hip + step * 0.7 - (0, 0, 0.24 * height), hip + step - (0, 0, 0.5 * height)
        props.limb([hip, knee, ankle], 0.08 * girth, 0.7)
        shoulder = neck - 0.12 * spine + side * sign * 0.18 * girth
        raised = rng.random() < 0.4
        elbow = shoulder + 0.3 * direction(rng, side * sign * 0.3 + ahead * raised - (0, 0, 1), 0.1 + 0.4 * raised)
        hand = elbow + 0.38 * direction(rng, ahead * (0.2 + 2 * raised) - (0, 0, 1), 0.2 + 0.7 * raised)
        props.ball(shoulder, 0.055 * girth)
        props.limb([shoulder, elbow, hand], 0.05 * girth, 0.75)


def add_foreign_arm(props: Props, rng: np.random.Generator, foot: Point, reach: float) -> None:
    """A jointed chain that could be another robot, a lamp or a monitor arm."""
    radius, start = reach * between(rng, 0.025, 0.08), np.array(foot, float)
    heading = np.array([0, 0, 1.0])
    for _ in range(int(rng.integers(3, 6))):
        end, hinge = start + heading * reach * between(rng, 0.12, 0.45), direction(rng) * (1, 1, 0.3) * radius
        props.rod(CYLINDER if rng.random() < 0.8 else BOX, start, end, radius)
        props.rod(BALL if rng.random() < 0.5 else CYLINDER, end - 1.6 * hinge, end + 1.6 * hinge, radius * 1.2)
        start, heading = end + hinge * between(rng, 0, 1.5), direction(rng, heading, 0.9)
        radius *= between(rng, 0.75, 1)


def add_cable(props: Props, rng: np.random.Generator, a: Array, b: Array) -> None:
    """A cable or hose that sags or loops from `a` to `b`."""
    along = np.linspace(0, 1, 7)[:, None]
    bulge = direction(rng, (0, 0, -0.5)) * between(rng, 0.03, 0.18)
    props.limb(list(a + (b - a) * along + 4 * along * (1 - along) * bulge), between(rng, 0.003, 0.016))
