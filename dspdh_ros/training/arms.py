"""Training frames of many different arms, all scaled to one length, for the general network."""

import math
from dataclasses import replace

import cv2
import numpy as np

from dspdh_ros.geometry import Array, look_at
from dspdh_ros.robot.arm import STANDARD_DISTANCES, SerialArm, find_arm
from dspdh_ros.robot.cache import load_robot
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.simulation.invented import invent_arm
from dspdh_ros.simulation.props import between
from dspdh_ros.simulation.scene import World
from dspdh_ros.simulation.sensor import random_sensor, sense
from dspdh_ros.training.feed import VALIDATION_SEED, SimulatedImage, Source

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
"""Each arm's description and its sampling weight. KUKA's arms are held out, to test on robots never trained on."""
REAL_SHARE = 0.35
"""The share of the frames that show a real arm."""
_INVENTED_POOL = 48
"""How many invented arms are kept for reuse."""
_RENEWAL_RATE = 0.1
"""The probability that a draw replaces the oldest invented arm with a new one."""
_SCALE_JITTER = 0.06
"""The standard deviation of the logarithm of the scale, so that the network tolerates a misjudged length."""
_COARSE_SHARE = 0.4
"""The share of the images that are enlarged from a camera with fewer pixels."""
_COARSE_FOCALS = (90.0, 170.0)
"""The range of that camera's focal length, in pixels."""


class Arms(Source):
    """Renders real and invented arms at their true size, then scales the depth as the estimator's virtual view does."""

    window = (192, 160)

    def __init__(self, camera: Camera) -> None:
        sources, weights = zip(*REAL_ARMS.values(), strict=True)
        self.camera = camera
        self._real = [_world(load_robot(source)) for source in sources]
        self._shares = np.array(weights) / sum(weights)
        self._invented: list[tuple[World, SerialArm]] = []

    def draw(self, rng: np.random.Generator) -> SimulatedImage:
        if rng.random() < REAL_SHARE:
            return self._shot(*self._real[rng.choice(len(self._real), p=self._shares)], rng, hard=True)
        if len(self._invented) < _INVENTED_POOL or rng.random() < _RENEWAL_RATE:
            self._invented = [*self._invented, _world(invent_arm(rng))][-_INVENTED_POOL:]
        return self._shot(*self._invented[rng.integers(len(self._invented))], rng, hard=True)

    def validation(self, count: int) -> list[SimulatedImage]:
        """Frames that alternate between a real arm and a newly invented one."""
        rng = np.random.default_rng(VALIDATION_SEED)
        shots = []
        for number in range(count):
            world = _world(invent_arm(rng)) if number % 2 else self._real[number // 2 % len(self._real)]
            depth, keypoints, instance = self._shot(*world, rng, hard=False)
            assert instance is not None
            shots.append(SimulatedImage(self.read(depth, instance, rng, harsh=False), keypoints))
        return shots

    def read(self, depth: Array, instance: Array, rng: np.random.Generator, harsh: bool = True) -> Array:
        # A bias in disparity would only move the depth away from the labels.
        sensor = random_sensor(rng, harsh=harsh)._replace(disparity_bias=(0.0, 0.0, 0.0))
        if rng.random() >= _COARSE_SHARE:
            return sense(depth, instance, self.camera.fx, sensor, rng)
        height, width = depth.shape
        focal = between(rng, *_COARSE_FOCALS)
        size = round(width * focal / self.camera.fx), round(height * focal / self.camera.fx)
        depth, instance = (cv2.resize(x, size, interpolation=cv2.INTER_NEAREST_EXACT) for x in (depth, instance))
        coarse = sense(depth, instance, focal, sensor, rng)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)

    def _shot(self, world: World, arm: SerialArm, rng: np.random.Generator, hard: bool) -> SimulatedImage:
        jitter = _SCALE_JITTER * rng.standard_normal()
        scale = arm.scale * math.exp(jitter) if hard else arm.scale
        working = not hard or rng.random() < 0.55
        positions = world.motion.working_pose(rng) if working else world.motion.any_pose(rng)
        near, far = STANDARD_DISTANCES
        distance = (near + (far - near) * rng.beta(1.4, 1.7)) / scale
        view = _view(rng, world.middle(positions), distance)
        cluttered = hard and rng.random() < 0.7
        present = not hard or rng.random() > 0.06
        scene = world.furnish(rng, positions, view, cluttered, present)
        if rng.random() < 0.2:
            scene = world.with_backdrop(rng, scene)
        image = world.render(scene, self.camera)
        return SimulatedImage(
            image.depth * np.float32(scale), world.keypoints(scene) * scale, image.instance.astype(np.uint8)
        )


def _world(robot: Robot) -> tuple[World, SerialArm]:
    arm = find_arm(robot.kinematics, robot.surface)
    # Other arms would have no labels, and so would teach the network to overlook arms.
    return World(replace(robot, keypoints=arm.keypoints, bones=()), other_arms=False), arm


def _view(rng: np.random.Generator, middle: Array, distance: float) -> Array:
    """A random `camera_from_base`, aimed roughly at `middle`, from a little below it to straight above."""
    elevation = between(rng, 55, ELEVATIONS[1]) if rng.random() < 0.17 else ELEVATIONS[0] + 80 * rng.beta(1.5, 2.2)
    roll = between(rng, -1, 1) * np.interp(elevation, (60, 75), (ROLL, 180))
    azimuth = between(rng, -np.pi, np.pi)
    tilt = math.radians(elevation)
    level = math.cos(tilt)
    eye = middle + distance * np.array([level * math.cos(azimuth), level * math.sin(azimuth), math.sin(tilt)])
    return look_at(eye, middle + rng.standard_normal(3) * distance * between(rng, 0.02, 0.2), math.radians(roll))
