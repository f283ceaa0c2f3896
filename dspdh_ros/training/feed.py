"""Endless batches of depth images and their joints, from the simulator or from a SimBa folder."""

import atexit
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from dspdh_ros.geometry import Array
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.simulation import augment
from dspdh_ros.simulation.scene import World
from dspdh_ros.simulation.sensor import random_sensor, sense

_POOL = 1024
_USES = 3
"""How often a render is used on average, each time under fresh noise and in another window."""


class Shot(NamedTuple):
    """A depth image of the model camera, and where the keypoints are (NaN where there are none)."""

    depth: Array
    keypoints: Array
    instance: Array | None = None
    """The renderer's parts, in a clean image that still needs a sensor's noise."""


class Source(Protocol):
    """Where shots come from."""

    camera: Camera
    window: tuple[int, int] = (224, 192)
    """The width and height of the part of an image that is trained on at first."""

    def draw(self, rng: np.random.Generator) -> Shot:
        """A random shot to train on."""

    def read(self, depth: Array, instance: Array, rng: np.random.Generator, harsh: bool = True) -> Array:
        """What a random sensor makes of a clean image."""
        return sense(depth, instance, self.camera.fx, random_sensor(rng, harsh=harsh), rng)

    def validation(self, count: int) -> list[Shot]:
        """Finished shots that are never trained on, the same on every call."""


@dataclass
class Simulated(Source):
    """Shots from the simulator."""

    world: World
    camera: Camera

    def draw(self, rng: np.random.Generator, hard: bool = True) -> Shot:
        scene = self.world.random_scene(rng, hard)
        image = self.world.render(scene, self.camera)
        return Shot(image.depth, self.world.keypoints(scene), image.instance.astype(np.uint8))

    def validation(self, count: int) -> list[Shot]:
        rng, shots = np.random.default_rng(2**40), []
        for _ in range(count):
            depth, keypoints, instance = self.draw(rng, hard=False)
            assert instance is not None
            shots.append(Shot(self.read(depth, instance, rng, harsh=False), keypoints))
        return shots


class Batch(NamedTuple):
    """What crosses to the training device; the XYZ image and the heatmaps are made there."""

    images: Tensor
    """(N, h, w) metres."""
    corners: Tensor
    """(N, 2): the (left, top) of each window in the model camera's image."""
    pixels: Tensor
    depth: Tensor
    seen: Tensor


@dataclass
class Feed(IterableDataset[Batch]):
    """Holds a bounded pool of shots, so memory does not grow however long it runs."""

    source: Source
    size: int
    seed: list[int]
    crop: bool
    paper: bool
    """Apply the paper's augmentations to every frame."""
    workers: int = 1

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        if worker:
            cv2.setNumThreads(1)
            # Leave as a forked worker does. Python's shutdown aborts if the queue's thread is still inside torch.
            atexit.register(os._exit, 0)
        rng = np.random.default_rng([*self.seed, worker.id if worker else 0])
        capacity, pool = max(_POOL // self.workers, self.size), list[Shot]()
        while True:
            fresh = -(-self.size // _USES) if len(pool) >= max(capacity // 4, self.size) else self.size
            pool = [*pool, *(self.source.draw(rng) for _ in range(fresh))][-capacity:]
            samples = [self._sample(pool[i], rng) for i in rng.choice(len(pool), self.size, replace=False)]
            yield Batch(*(torch.from_numpy(np.array(column)) for column in zip(*samples, strict=True)))

    def _sample(self, shot: Shot, rng: np.random.Generator) -> tuple[Any, ...]:
        camera, (depth, keypoints, instance) = self.source.camera, shot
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
        pixels, z = np.where(seen[:, None], pixels - (left, top), 0), np.where(seen, keypoints[:, 2], 1)
        return depth, (left, top), pixels.astype(np.float32), z.astype(np.float32), seen.astype(np.float32)

    def _corner(self, pixels: Array, width: int, height: int, rng: np.random.Generator) -> tuple[int, int]:
        """Mostly a window that holds the robot, at any place in it; sometimes one anywhere."""
        camera, size = self.source.camera, np.array([width, height])
        room, known = np.array([camera.width, camera.height]) - size, pixels[np.isfinite(pixels[:, 0])]
        low, high = (known.max(0) + 12 - size, known.min(0) - 12) if len(known) and rng.random() < 0.9 else (0, room)
        low, high = np.clip(low, 0, room), np.clip(high, 0, room)
        left, top = low + (high - low) * rng.random(2)
        return int(left), int(top)
