"""Learning the fixed scene, the robots' tools, and how their readings scatter, from a few seconds of frames."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose
from dspdh_ros.safety import background as kinds
from dspdh_ros.safety.background import FEWEST_VIEWS, Background, background
from dspdh_ros.safety.changes import SCENE_TOLERANCE
from dspdh_ros.safety.envelope import Body, Envelope, PlacedEnvelope
from dspdh_ros.safety.fixed_scene import FAR, FixedScene, SceneView
from dspdh_ros.safety.grid import Grid, grown, opened
from dspdh_ros.safety.self_filter import OFF_ROBOT, RobotDistances, nearness, robot_cover
from dspdh_ros.safety.shadows import STANDING
from dspdh_ros.safety.solid import GAP_UNIT, SLICES
from dspdh_ros.safety.tools import steady_profile, tool_profile
from dspdh_ros.sensing.camera import Camera

_FEWEST_FRAMES, _MOST_FRAMES = 2 * FEWEST_VIEWS, 128
_ON_SURFACE = 0.4
"""The share of the margin within which a reading is surely a robot's own."""
_SCATTER_ROOM = 0.0075
"""Metres added to the scatter that was seen."""
_BLOCK = np.ones((3, 3), np.uint8)


class Sample(NamedTuple):
    """One frame in which every robot was known."""

    depth: Array
    """Raw metres on the coarse grid."""
    scale: float
    grid: Grid
    poses: Sequence[Pose]
    bases: Array
    """(R, 4, 4): each robot's `camera_from_base`."""


class Samples:
    """One camera's frames. Past a limit, every other one is dropped, so that they span the whole learning."""

    def __init__(self, camera: Camera) -> None:
        self.camera, self.kept, self._stride, self._offered = camera, list[Sample](), 1, 0

    def add(self, sample: Sample) -> None:
        """Offer a frame."""
        if self._offered % self._stride == 0:
            self.kept.append(sample)
        if len(self.kept) == _MOST_FRAMES:
            self.kept, self._stride = self.kept[::2], 2 * self._stride
        self._offered += 1


def learn_scene(cameras: Sequence[Samples | None], envelopes: Sequence[Envelope], limit: float) -> FixedScene:
    """The scene of every camera that has enough frames. What stands within `limit` of a robot is marked as close."""
    most = max(len(samples.kept) if samples else 0 for samples in cameras)
    if most < _FEWEST_FRAMES:
        whole = "the whole robot was" if len(envelopes) == 1 else "all the robots were"
        raise DspdhError(
            f"the scene was not learnt: {whole} seen in {most} frames, and {_FEWEST_FRAMES} are needed. Turn the "
            "wrist towards the camera, declare a tool that hides it, or use the encoders"
        )
    usable = [samples if samples and len(samples.kept) >= _FEWEST_FRAMES else None for samples in cameras]
    bare = [_Footage(samples, envelopes, [[] for _ in envelopes]) for samples in usable if samples]
    tools: list[dict[str, Array]] = [{} for _ in envelopes]
    for index, envelope in enumerate(envelopes):
        for flange in envelope.flanges:
            profile = np.max([footage.tool(index, flange) for footage in bare], axis=0)
            if profile.any():
                tools[index][envelope.robot.kinematics.links[flange]] = profile
    bodies = [envelope.tool_bodies(profiles) for envelope, profiles in zip(envelopes, tools, strict=True)]
    del bare
    views = tuple(_Footage(samples, envelopes, bodies).view(limit) if samples else None for samples in usable)
    return FixedScene(views, tuple(tools))


class _Footage:
    """One camera's frames, with the robots placed in each."""

    def __init__(self, samples: Samples, envelopes: Sequence[Envelope], tools: Sequence[Sequence[Body]]) -> None:
        self._samples, self._envelopes, self._camera, self._grid = (
            samples.kept,
            envelopes,
            samples.camera,
            samples.kept[-1].grid,
        )
        self._robots = [
            list(map(Envelope.place, envelopes, sample.poses, tools, sample.bases)) for sample in self._samples
        ]
        self._near = [
            nearness(robots, sample.depth * np.float32(sample.scale), self._grid)
            for sample, robots in zip(self._samples, self._robots, strict=True)
        ]

    @cached_property
    def _background(self) -> Background:
        shown = [self._kinds(*frame) for frame in zip(self._samples, self._robots, self._near, strict=True)]
        return background(np.array([sample.depth for sample in self._samples]), np.array(shown))

    def _kinds(self, sample: Sample, robots: Sequence[PlacedEnvelope], near: RobotDistances) -> Array:
        blank = sample.depth <= 0
        on_robot = near.gap <= _ON_SURFACE * max(robot.margin for robot in robots) / GAP_UNIT
        shown = np.where(blank, np.uint8(kinds.NO_READING), np.uint8(kinds.READING))
        shown[opened(blank)] = kinds.IN_HOLE
        shown[grown(on_robot, 2) | (blank & robot_cover(robots, self._grid))] = kinds.BESIDE_ROBOT
        shown[on_robot] = kinds.ON_ROBOT
        return shown

    def _is_new(self, sample: Sample) -> Array:
        return np.asarray(sample.depth < abs(self._background.near) - SCENE_TOLERANCE)

    @staticmethod
    def _solids(robots: Sequence[PlacedEnvelope], index: int, link: int) -> Array:
        """Which of all the robots' solids ride on that link of that robot."""
        return np.concatenate([(robot.links == link) & (n == index) for n, robot in enumerate(robots)])

    def tool(self, index: int, flange: int) -> Array:
        """The profile of what rides on a flange of a robot, beyond its margin."""
        tree, profiles = self._envelopes[index].robot.kinematics.tree, [np.zeros(2 * SLICES)]
        axis, before = tree.axis[flange], self._envelopes[index].carriers[tree.parent[flange]]
        for sample, robots, near in zip(self._samples, self._robots, self._near, strict=True):
            own = self._solids(robots, index, flange)
            own = own if own.any() else self._solids(robots, index, before)  # some flanges have no surface
            on_flange, beyond = (near.gap != OFF_ROBOT) & own[near.solid], near.gap == OFF_ROBOT
            depth = sample.depth * np.float32(sample.scale)
            flange_from_camera = np.linalg.inv(sample.poses[index].fitted_poses[flange])
            profile = tool_profile(depth, self._grid, on_flange, beyond, flange_from_camera, axis)
            if profile is None:  # it touches something, from which it can be told if it moves
                new = self._is_new(sample)
                profile = tool_profile(depth, self._grid, on_flange & new, beyond & new, flange_from_camera, axis)
            profiles += [] if profile is None else [profile]
        return steady_profile(profiles)

    def view(self, limit: float) -> SceneView:
        """The camera's part of the scene."""
        bases = np.median([sample.bases[:, :3, 3] / sample.scale for sample in self._samples], axis=0)
        return SceneView(self._camera, *self._background, self._close(limit), bases, self._scatter())

    def _scatter(self) -> tuple[dict[str, float], ...]:
        """How far from each body its readings reach as a patch, in all but the worst twentieth of the frames."""
        reached: dict[tuple[int, int], list[int]] = {}
        for sample, robots, near in zip(self._samples, self._robots, self._near, strict=True):
            gaps = cv2.erode(near.gap * ((near.gap != OFF_ROBOT) & self._is_new(sample)), _BLOCK)
            keys = [(index, link) for index, robot in enumerate(robots) for link in robot.links.tolist()]
            most = np.zeros(len(keys), np.uint8)
            np.maximum.at(most, near.solid[gaps > 0], gaps[gaps > 0])
            for key in set(keys):
                reached.setdefault(key, []).append(max(int(gap) for k, gap in zip(keys, most, strict=True) if k == key))
        scatter: tuple[dict[str, float], ...] = tuple({} for _ in self._envelopes)
        for (index, link), levels in sorted(reached.items()):
            least = _ON_SURFACE * float(np.median([robots[index].margin for robots in self._robots]))
            name = self._envelopes[index].robot.kinematics.links[link]
            scatter[index][name] = max(float(np.quantile(levels, 0.95)) * GAP_UNIT + _SCATTER_ROOM, least)
        return scatter

    def _close(self, limit: float) -> Array:
        """The cells whose fixed surface stands above a robot's base, within `limit` of where the robot has been."""
        near, last = self._background.near, self._samples[-1]
        close, fixed = np.zeros(near.shape, bool), (near > 0) & (near < FAR / 2)
        points = self._grid.points(near, fixed) * last.scale
        for index, base in enumerate(last.bases):
            path = np.vstack([robots[index].spheres[:, :3] for robots in self._robots[:: len(self._robots) // 8]])
            chosen = (points - base[:3, 3]) @ base[:3, 2] > 1.5 * STANDING
            chosen[chosen] = KDTree(path).query(points[chosen], eps=0.1, distance_upper_bound=limit)[0] < limit
            close[fixed] |= chosen
        return opened(close)
