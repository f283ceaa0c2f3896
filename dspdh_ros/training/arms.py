"""Training frames of many different arms, all scaled to one length, for the general network."""

import math
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from dspdh_ros.geometry import Array, look_at
from dspdh_ros.robot.arm import STANDARD_DISTANCES, STANDARD_LENGTH, find_arm
from dspdh_ros.robot.cache import load_robot
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.simulation.dressing import random_gripper
from dspdh_ros.simulation.invented import invent_arm, invent_desk_arm
from dspdh_ros.simulation.props import between
from dspdh_ros.simulation.scene import Scene, World
from dspdh_ros.simulation.sensor import sense
from dspdh_ros.training.feed import VALIDATION_SEED, SimulatedImage, Source, sometimes_with_hoses, training_sensor

ELEVATIONS = (-15.0, 90.0)
"""The range of the camera's elevation above the arm's middle, in degrees."""
ROLL = 25.0
"""The camera's largest roll, in degrees. A camera that looks down from overhead may have any roll."""
_EXAMPLES = "package://example-robot-data/robots"
REAL_ARMS = {
    "xArm7": ("xarm7", 3),
    "Panda": ("panda", 4),
    "UR3": (f"{_EXAMPLES}/ur_description/urdf/ur3_robot.urdf", 1),
    "UR5": ("ur5", 2),
    "UR10": (f"{_EXAMPLES}/ur_description/urdf/ur10_robot.urdf", 1),
    "Kinova Jaco 2": (f"{_EXAMPLES}/kinova_description/robots/kinova.urdf", 1),
    "Unitree Z1": (f"{_EXAMPLES}/z1_description/urdf/z1.urdf", 1),
}
"""Each arm's description and its sampling weight. KUKA's arms and the SO-101 are held out, for tests."""
REAL_SHARE = 0.3
"""The share of the frames that show a real arm."""
DESK_SHARE = 0.22
"""The share of the invented arms that are small desk arms."""
NEAREST = 0.55
"""Metres, after scaling, from which the close views see an arm. They aim at its outer half."""
_CLOSE_SHARE = 0.12
_GRIPPER_SHARE = 0.6
"""The share of the frames in which an arm gets a gripper if it has none, and more often than not a load."""
_INVENTED_POOL = 24
"""How many invented arms are kept for reuse."""
_RENEWAL_RATE = 0.04
"""The probability that a draw replaces the oldest invented arm with a new one, which costs as much as ten draws."""
_SCALE_JITTER = 0.06
"""The standard deviation of the logarithm of the scale, so that the network tolerates a misjudged length."""
_COARSE_SHARE = 0.3
"""The share of the images that are enlarged from a camera with fewer pixels."""
_COARSE_FOCALS = (90.0, 170.0)
"""The range of that camera's focal length, in pixels."""


class _Subject(NamedTuple):
    """One arm to film."""

    world: World
    desk: bool
    """Whether it is a desk arm, for which the usual tools and cables are too large."""


class Arms(Source):
    """Renders real and invented arms at their true size, then scales the depth as the estimator's virtual view does."""

    window = (192, 160)
    symmetric = True

    def __init__(self, camera: Camera) -> None:
        sources, weights = zip(*REAL_ARMS.values(), strict=True)
        self.camera = camera
        self._real = [_subject(load_robot(source)) for source in sources]
        self._shares = np.array(weights) / sum(weights)
        self._invented: list[_Subject] = []

    def draw(self, rng: np.random.Generator) -> SimulatedImage:
        if rng.random() < REAL_SHARE:
            return self._shot(self._real[rng.choice(len(self._real), p=self._shares)], rng, hard=True)
        if len(self._invented) < _INVENTED_POOL or rng.random() < _RENEWAL_RATE:
            self._invented = [*self._invented, _invented(rng)][-_INVENTED_POOL:]
        return self._shot(self._invented[rng.integers(len(self._invented))], rng, hard=True)

    def validation(self, count: int) -> list[SimulatedImage]:
        """Frames that alternate between a real arm and a newly invented one."""
        rng = np.random.default_rng(VALIDATION_SEED)
        shots = []
        for number in range(count):
            subject = _invented(rng) if number % 2 else self._real[number // 2 % len(self._real)]
            depth, keypoints, instance = self._shot(subject, rng, hard=False)
            assert instance is not None
            shots.append(SimulatedImage(self.read(depth, instance, rng, harsh=False), keypoints))
        return shots

    def read(self, depth: Array, instance: Array, rng: np.random.Generator, harsh: bool = True) -> Array:
        focal = between(rng, *_COARSE_FOCALS) if rng.random() < _COARSE_SHARE else self.camera.fx
        # A bias in disparity would only move the depth away from the labels.
        sensor = training_sensor(rng, focal, harsh)._replace(disparity_bias=(0.0, 0.0, 0.0))
        if focal == self.camera.fx:
            return sense(depth, instance, focal, sensor, rng)
        height, width = depth.shape
        size = round(width * focal / self.camera.fx), round(height * focal / self.camera.fx)
        depth, instance = (cv2.resize(x, size, interpolation=cv2.INTER_NEAREST_EXACT) for x in (depth, instance))
        coarse = sense(depth, instance, focal, sensor, rng)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)

    def _shot(self, subject: _Subject, rng: np.random.Generator, hard: bool) -> SimulatedImage:
        world = subject.world
        working = not hard or rng.random() < 0.55
        positions = world.motion.working_pose(rng) if working else world.motion.any_pose(rng)
        points = world.robot.locate(world.motion.link_poses(positions))
        scale = STANDARD_LENGTH / np.linalg.norm(np.diff(points, axis=0), axis=1).sum()
        scale *= math.exp(_SCALE_JITTER * rng.standard_normal()) if hard else 1
        near, far = STANDARD_DISTANCES
        distance = (near + (far - near) * rng.beta(1.4, 1.7)) / scale
        middle = world.middle(positions)
        if hard and rng.random() < _CLOSE_SHARE:
            distance = between(rng, NEAREST, near) / scale
            middle = points[2:].mean(0)
        view = _view(rng, middle, distance)
        cluttered = hard and rng.random() < 0.7
        present = not hard or rng.random() > 0.06
        scene = world.furnish(rng, positions, view, cluttered, present)
        scene = _dressed(subject, scene, rng) if present else scene
        if rng.random() < 0.2:
            scene = world.with_backdrop(rng, scene)
        image = world.render(scene, self.camera)
        return SimulatedImage(
            image.depth * np.float32(scale), world.keypoints(scene) * scale, image.instance.astype(np.uint8)
        )


def _invented(rng: np.random.Generator) -> _Subject:
    desk = rng.random() < DESK_SHARE
    return _subject(invent_desk_arm(rng) if desk else invent_arm(rng), desk)


def _subject(robot: Robot, desk: bool = False) -> _Subject:
    arm = find_arm(robot.kinematics, robot.surface)
    # Other arms would have no labels, and so would teach the network to overlook arms.
    return _Subject(World(replace(robot, keypoints=arm.keypoints, bones=()), other_arms=False), desk)


def _dressed(subject: _Subject, scene: Scene, rng: np.random.Generator) -> Scene:
    """The scene with, at random, a hose, and a gripper and its load in place of the other attachments."""
    world, motion = subject.world, subject.world.motion
    gripping = rng.random() < _GRIPPER_SHARE
    if gripping or subject.desk:
        scene = scene.without_attached()
    for arm in motion.arms if gripping else ():
        flange = world.robot.keypoint_links[-1]
        has_gripper = subject.desk or (motion.kinematics.below[motion.links, flange] & (motion.links != flange)).any()
        scene = scene.with_attached(arm.tip, random_gripper(rng, arm, not has_gripper, rng.random() < 0.65))
    return sometimes_with_hoses(world, scene, rng)


def _view(rng: np.random.Generator, middle: Array, distance: float) -> Array:
    """A random `camera_from_base`, aimed roughly at `middle`, from a little below it to straight above."""
    elevation = between(rng, 55, ELEVATIONS[1]) if rng.random() < 0.17 else ELEVATIONS[0] + 80 * rng.beta(1.5, 2.2)
    roll = between(rng, -1, 1) * np.interp(elevation, (60, 75), (ROLL, 180))
    azimuth = between(rng, -np.pi, np.pi)
    tilt = math.radians(elevation)
    level = math.cos(tilt)
    eye = middle + distance * np.array([level * math.cos(azimuth), level * math.sin(azimuth), math.sin(tilt)])
    return look_at(eye, middle + rng.standard_normal(3) * distance * between(rng, 0.02, 0.2), math.radians(roll))
