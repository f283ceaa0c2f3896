"""The training loop, on a CPU, a GPU, or several of either under torchrun."""

import math
import multiprocessing
import os
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from tqdm import tqdm

from dspdh_ros import resources
from dspdh_ros.errors import DspdhError
from dspdh_ros.inference.heatmaps import decode
from dspdh_ros.networks.blocks import Network
from dspdh_ros.training.checkpoint import Progress
from dspdh_ros.training.feed import Batch, Feed, SimulatedImage, Source
from dspdh_ros.training.losses import Truth
from dspdh_ros.training.optimiser import Optimiser, autocast
from dspdh_ros.training.recipes import Recipe
from dspdh_ros.training.replay import Replay

_REPLAY_BYTES = 8 << 30
"""The most memory that a GPU's stored frames take. They never take more than a quarter of what is free."""


@dataclass(frozen=True)
class Budget:
    """A run ends when it reaches either limit."""

    seconds: float
    frames: float

    def used(self, progress: Progress) -> float:
        """The share of the budget that has been spent."""
        return max(progress.seconds / self.seconds, progress.frames / self.frames)


def validate(network: Network, shots: list[SimulatedImage], joints: int) -> float:
    """The mean error (ADD) in cm of the first `joints` keypoints. All that are in view count, however faint."""
    layout = network.layout
    device = next(network.parameters()).device
    errors = []
    rays = torch.from_numpy(layout.rays()).to(device)
    network.eval()
    for start in range(0, len(shots), 8):
        group = shots[start : start + 8]
        depth = torch.from_numpy(np.array([shot.depth for shot in group])).to(device)
        with torch.no_grad():
            with autocast(device):
                outputs = network(rays * depth[:, None])
            maps = [x[:, :joints].cpu().contiguous().numpy() for x in network.heatmaps(*outputs)]
        for shot, uv, uz in zip(group, *maps, strict=True):
            truth = shot.keypoints[:joints]
            distances = np.linalg.norm(decode(uv, uz, layout).points[:, 0] - truth, axis=1)
            errors += list(distances[layout.camera.sees(truth)])
    return 100 * float(np.mean(errors))


def xyz_images(depth: Tensor, corners: Tensor, rays: Tensor) -> Tensor:
    """(N, 3, h, w), from windows (N, h, w) whose (left, top) in the camera with `rays` (3, H, W) are `corners`."""
    rows, columns = (torch.arange(size, device=depth.device) for size in depth.shape[1:])
    x, y = rays[0, 0][corners[:, :1] + columns], rays[1, :, 0][corners[:, 1:] + rows]
    return torch.stack([x[:, None] * depth, y[..., None] * depth, depth], 3).permute(0, 3, 1, 2)


@dataclass
class Loop:
    """The training loop of one process. Under torchrun, each process has its own."""

    network: Network
    optimiser: Optimiser
    recipe: Recipe
    source: Source
    budget: Budget
    batch: int
    rate: float
    """A factor on the recipe's learning rate."""
    seed: int

    def run(self, progress: Progress, report: Callable[[float], str], report_seconds: float) -> None:
        """Train until the budget is spent. The first process calls `report(loss)` now and then, and at the end."""
        device = next(self.network.parameters()).device
        shared = distributed.is_initialized()
        rank, processes = (distributed.get_rank(), distributed.get_world_size()) if shared else (0, 1)
        if shared:
            _check_same_step(progress.steps, device)
        model = DistributedDataParallel(self.network) if shared else self.network
        rays = torch.from_numpy(self.network.layout.rays()).to(device)
        began = reported = time.monotonic()
        began -= progress.seconds
        losses: list[Tensor] = []
        style = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining} {desc}"
        with tqdm(
            total=1.0, initial=min(self.budget.used(progress), 1), bar_format=style, disable=rank > 0 or None
        ) as bar:
            for batch in self._batches(progress, device, rank):
                self.network.train(self.budget.used(progress) < self.recipe.free_norms_until)
                losses.append(self._step(model, batch, rays, progress))
                clock = torch.tensor(time.monotonic() - began, device=device)
                if shared:  # All processes must change phase and stop at the same step.
                    distributed.broadcast(clock, 0)
                progress.steps += 1
                progress.seconds = clock.item()
                progress.frames += len(batch.images) * processes
                bar.update(min(self.budget.used(progress), 1) - bar.n)
                if time.monotonic() - reported > report_seconds or self.budget.used(progress) >= 1:
                    if rank == 0:
                        bar.write(report(torch.stack(losses).mean().item()))
                    losses = []
                    reported = time.monotonic()

    def _step(self, model: torch.nn.Module, batch: Batch, rays: Tensor, progress: Progress) -> Tensor:
        """Take one optimiser step and return its loss. `rays` (3, H, W) is on the training device."""
        images, corners, *truth = (tensor.to(rays.device, non_blocking=True) for tensor in batch)
        with autocast(rays.device):
            outputs = model(xyz_images(images, corners, rays))
        loss = self.recipe.loss(self.network, outputs, Truth(*truth))
        model.zero_grad()
        loss.backward()
        if not torch.nn.utils.clip_grad_norm_(model.parameters(), 50.0).isfinite():
            raise DspdhError("training diverged: run the same command again to go on from the last checkpoint")
        self.optimiser.step(self.rate * self.recipe.rate(self.budget.used(progress)))
        return loss.detach()

    def _batches(self, progress: Progress, device: torch.device, rank: int) -> Iterator[Batch]:
        """Yield windows first, and whole images at the end. With few cores, the simulator runs in this process."""
        on_gpu = device.type == "cuda"
        local_processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        cores = resources.cores() // local_processes
        workers = min(max(cores - 1, 1), 14) if on_gpu else cores // 4
        camera = self.source.camera
        fresh = math.ceil(self.batch / self.recipe.repeats(device))
        if workers:  # Each worker holds three batches in shared memory, of which a container may have only 64 MB.
            bytes_per_worker = 12 * fresh * camera.width * camera.height
            workers = min(workers, shutil.disk_usage("/dev/shm").free // (bytes_per_worker * local_processes))
        # Forked from a server that has torch imported, workers start at once. Spawned ones take seconds, one by one.
        multiprocessing.set_forkserver_preload([type(self.source).__module__])
        for crop, until in ((True, self.recipe.crop_until), (False, 1.0)):
            if self.budget.used(progress) >= until:
                continue
            seed = [self.seed, progress.steps, rank]
            feed = Feed(self.source, fresh, seed, crop, self.recipe.paper_augmentation, max(workers, 1))
            replay = self._replay(device, crop) if fresh < self.batch else None
            context = "forkserver" if workers else None
            for batch in DataLoader(
                feed, None, num_workers=workers, pin_memory=on_gpu, multiprocessing_context=context
            ):
                if replay:
                    replay.add(batch)
                yield replay.draw(self.batch) if replay else batch
                if self.budget.used(progress) >= until:
                    break

    def _replay(self, device: torch.device, crop: bool) -> Replay:
        camera = self.source.camera
        frame_bytes = 4 * math.prod(self.source.window if crop else (camera.width, camera.height))
        capacity = min(_REPLAY_BYTES, torch.cuda.mem_get_info(device)[0] // 4) // frame_bytes
        return Replay(max(capacity, self.batch), device, camera if self.source.symmetric else None)


def _check_same_step(steps: int, device: torch.device) -> None:
    """Refuse to train unless all of torchrun's processes resume from the same step."""
    extremes = torch.tensor([steps, -steps], device=device)
    distributed.all_reduce(extremes, distributed.ReduceOp.MAX)
    if extremes.sum():  # The sum is the largest step less the smallest.
        raise DspdhError("the processes see different checkpoints: put --out on a disk that they share")
