"""Frames that stay on the GPU to be trained on again, since a GPU takes them faster than the simulator makes them."""

import torch
from torch import Tensor

from dspdh_ros.sensing.camera import Camera
from dspdh_ros.training.feed import Batch


class Replay:
    """A ring of the newest frames, from which batches are drawn at random."""

    def __init__(self, capacity: int, device: torch.device, mirror_in: Camera | None) -> None:
        """If `mirror_in` is the frames' camera, half of those drawn are mirrored about its centre."""
        self._capacity, self._device, self._mirror_in = capacity, device, mirror_in
        self._columns: list[Tensor] = []
        self._added = 0

    def add(self, batch: Batch) -> None:
        """Store frames in place of the oldest."""
        if not self._columns:
            self._columns = [x.new_empty((self._capacity, *x.shape[1:]), device=self._device) for x in batch]
        rows = (self._added + torch.arange(len(batch.images), device=self._device)) % self._capacity
        for column, new in zip(self._columns, batch, strict=True):
            column[rows] = new.to(self._device, non_blocking=True)
        self._added += len(rows)

    def draw(self, size: int) -> Batch:
        """A batch on the device."""
        rows = torch.randint(min(self._added, self._capacity), (size,), device=self._device)
        batch = Batch(*(column[rows] for column in self._columns))
        if self._mirror_in:
            images, corners, pixels = (column[::2] for column in batch[:3])
            width = images.shape[2]
            images[:] = images.flip(2)
            corners[:, 0] = self._mirror_in.width - width - corners[:, 0]
            pixels[..., 0] = width - 1 - pixels[..., 0]
        return batch
