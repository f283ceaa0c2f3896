"""Endless batches of depth images and their joints, from the simulator or from a SimBa folder."""

import atexit
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from dspdh_ros.allocator import keep_freed_memory
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.simulation import augment
from dspdh_ros.simulation.dressing import random_hose
from dspdh_ros.simulation.scene import Scene, World
from dspdh_ros.simulation.sensor import Sensor, filtered, random_sensor, sense

VALIDATION_SEED = 2**40
"""The seed of the validation frames."""
_POOL = 1024
"""How many rendered images all workers together keep for reuse."""
_USES = 3
"""How often a rendered image is used on average, each time with fresh noise and in another window."""
MATCHED_SHARE = 0.45
"""The share of the frames whose depth comes from a real stereo matcher."""
HOSE_SHARE = 0.3
"""The share of the frames in which a hose is tied along the arm."""
CUT_SHARE = 0.25
"""The share of the frames whose border cuts through the robot."""
_MATCHER_FOCAL = 320.0
"""The focal length in pixels of a typical stereo camera."""


def training_sensor(rng: np.random.Generator, focal: float, harsh: bool) -> Sensor:
    """A random sensor of any kind, for an image with that focal length in pixels."""
    if rng.random() >= MATCHED_SHARE:
        return random_sensor(rng, harsh=harsh)
    sensor = random_sensor(rng, "matched", harsh)
    assert sensor.matcher
    # The model camera has fewer pixels than a real one. A longer baseline gives it the same steps in depth.
    matcher = sensor.matcher._replace(baseline=sensor.matcher.baseline * _MATCHER_FOCAL / focal)
    sensor = sensor._replace(matcher=matcher)
    return filtered(rng, sensor) if rng.random() < 0.15 else sensor


def sometimes_with_hoses(world: World, scene: Scene, rng: np.random.Generator) -> Scene:
    """The scene, with a hose along each arm in `HOSE_SHARE` of the calls."""
    if rng.random() >= HOSE_SHARE:
        return scene
    motion = world.motion
    return replace(scene, hoses=tuple(random_hose(rng, motion, arm, scene.positions) for arm in motion.arms))


class SimulatedImage(NamedTuple):
    """One labelled frame for training or validation."""

    depth: Array
    """(H, W): the model camera's depth image, in metres."""
    keypoints: Array
    """(K, 3) in the optical frame, in metres; NaN where there is no label."""
    instance: Array | None = None
    """(H, W): the rendered piece in each pixel. It is set only if `depth` is clean and still needs sensor noise."""


class Source(Protocol):
    """A source of labelled frames."""

    camera: Camera
    window: tuple[int, int] = (224, 192)
    """The width and height of the part of an image that is trained on at first."""
    symmetric: bool = False
    """Whether a frame's mirror image is as good a frame, with the same keypoints."""

    def draw(self, rng: np.random.Generator) -> SimulatedImage:
        """A random shot to train on."""

    def read(self, depth: Array, instance: Array, rng: np.random.Generator, harsh: bool = True) -> Array:
        """Add the noise of a random sensor to a clean depth image."""
        return sense(depth, instance, self.camera.fx, training_sensor(rng, self.camera.fx, harsh), rng)

    def validation(self, count: int) -> list[SimulatedImage]:
        """Frames that already have their noise, are never trained on, and are the same on every call."""


@dataclass
class Simulated(Source):
    """Frames of one robot from the simulator."""

    world: World
    camera: Camera

    def draw(self, rng: np.random.Generator, hard: bool = True) -> SimulatedImage:
        scene = self.world.random_scene(rng, hard)
        scene = sometimes_with_hoses(self.world, scene, rng) if hard else scene
        image = self.world.render(scene, self.camera)
        return SimulatedImage(image.depth, self.world.keypoints(scene), image.instance.astype(np.uint8))

    def validation(self, count: int) -> list[SimulatedImage]:
        rng = np.random.default_rng(VALIDATION_SEED)
        shots = []
        for _ in range(count):
            depth, keypoints, instance = self.draw(rng, hard=False)
            assert instance is not None
            shots.append(SimulatedImage(self.read(depth, instance, rng, harsh=False), keypoints))
        return shots


class Batch(NamedTuple):
    """The tensors that are sent to the training device, where the XYZ images and target heatmaps are made."""

    images: Tensor
    """(N, h, w): depth in metres."""
    corners: Tensor
    """(N, 2): the (left, top) of each window in the model camera's image."""
    pixels: Tensor
    """(N, K, 2): each keypoint's pixel in the window."""
    depth: Tensor
    """(N, K): each keypoint's depth in metres."""
    seen: Tensor
    """(N, K): 1 for a keypoint in the field of view, and otherwise 0."""


@dataclass
class Feed(IterableDataset[Batch]):
    """Endless augmented batches. They are drawn from a pool of bounded size, so memory does not grow."""

    source: Source
    size: int
    """The number of frames in a batch."""
    seed: list[int]
    crop: bool
    """Whether to give windows of the size `source.window` instead of whole images."""
    paper: bool
    """Whether to apply the paper's augmentations to every frame."""
    workers: int = 1

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        if worker:
            cv2.setNumThreads(1)
            keep_freed_memory(256)
            # Exit as a forked worker does. Python's shutdown aborts if the queue's thread is still inside torch.
            atexit.register(os._exit, 0)
        rng = np.random.default_rng([*self.seed, worker.id if worker else 0])
        capacity = max(_POOL // self.workers, self.size)
        pool: list[SimulatedImage] = []
        while True:
            filling = len(pool) < max(capacity // 4, self.size)
            fresh = self.size if filling else math.ceil(self.size / _USES)
            pool = [*pool, *(self.source.draw(rng) for _ in range(fresh))][-capacity:]
            samples = [self._sample(pool[i], rng) for i in rng.choice(len(pool), self.size, replace=False)]
            yield Batch(*(torch.from_numpy(np.array(column)) for column in zip(*samples, strict=True)))

    def _sample(self, shot: SimulatedImage, rng: np.random.Generator) -> tuple[Any, ...]:
        """Crop and augment one frame, and return its entry for each field of `Batch`."""
        camera = self.source.camera
        depth, keypoints, instance = shot
        width, height = self.source.window if self.crop else (camera.width, camera.height)
        left, top = self._corner(camera.project(keypoints), width, height, rng)
        window = np.s_[top : top + height, left : left + width]
        depth = depth[window].copy()
        if instance is not None:
            depth = self.source.read(depth, instance[window].copy(), rng)
        if not self.crop and (self.paper or instance is None):
            depth, keypoints = augment.move_cloud(depth, keypoints, camera, rng)
        if self.paper or rng.random() < 0.05:
            augment.pepper(depth, rng)
        if self.paper or rng.random() < 0.2:
            augment.drop_rectangles(depth, rng)
        view = np.array([0, 0, camera.width, camera.height])
        if instance is not None and rng.random() < 0.65:
            view = np.array(augment.narrower_view(camera, rng))
        x0, y0, x1, y1 = np.maximum(view - (left, top, left, top), 0)
        depth[:y0], depth[y1:], depth[:, :x0], depth[:, x1:] = 0, 0, 0, 0
        pixels = camera.project(keypoints)
        seen = ((pixels >= view[:2] - 0.5) & (pixels < view[2:] - 0.5)).all(1) & (keypoints[:, 2] > 0.25)
        if instance is not None and rng.random() < CUT_SHARE:
            seen &= augment.cut_view(depth, pixels - (left, top), rng)
        pixels = np.where(seen[:, None], pixels - (left, top), 0)
        z = np.where(seen, keypoints[:, 2], 1)
        return depth, (left, top), pixels.astype(np.float32), z.astype(np.float32), seen.astype(np.float32)

    def _corner(self, pixels: Array, width: int, height: int, rng: np.random.Generator) -> tuple[int, int]:
        """A random window's (left, top). Nine in ten windows contain the keypoints, and the rest lie anywhere."""
        camera = self.source.camera
        size = np.array([width, height])
        slack = np.array([camera.width, camera.height]) - size
        known = pixels[np.isfinite(pixels[:, 0])]
        low, high = (known.max(0) + 12 - size, known.min(0) - 12) if len(known) and rng.random() < 0.9 else (0, slack)
        low, high = np.clip(low, 0, slack), np.clip(high, 0, slack)
        left, top = low + (high - low) * rng.random(2)
        return int(left), int(top)
