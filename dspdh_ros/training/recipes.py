"""How each architecture is trained."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from dspdh_ros.networks.blocks import Network
from dspdh_ros.training.losses import Truth, compact_loss, paper_loss


@dataclass(frozen=True)
class Recipe:
    """The training settings of one architecture. Schedules depend on the share of the run that is done, 0 to 1."""

    loss: Callable[[Network, tuple[Tensor, Tensor], Truth], Tensor]
    muon: bool
    rate: Callable[[float], float]
    """The schedule of the learning rate, as a factor on the optimiser's own rate."""
    cpu_batch: int
    gpu_batch: int
    gpu_repeats: int
    """How often a GPU trains on each frame, on average. A small network would otherwise wait for the simulator."""
    crop_until: float
    """Until this share of the run, the network sees only a window round the robot, which halves a frame's cost."""
    free_norms_until: float
    """After this share, BatchNorm is frozen. A small batch's statistics move every joint by about a centimetre."""
    paper_augmentation: bool
    budget: tuple[float | None, int | None]
    """The default limits of a run, in minutes and in frames."""

    def repeats(self, device: torch.device) -> int:
        """How often a device trains on each frame."""
        return self.gpu_repeats if device.type == "cuda" else 1


_PAPER = Recipe(
    loss=paper_loss,
    muon=False,
    rate=lambda done: 0.1 ** ((done >= 0.5) + (done >= 0.75)),
    cpu_batch=16,
    gpu_batch=16,
    gpu_repeats=1,
    crop_until=0.0,
    free_norms_until=1.0,
    paper_augmentation=True,
    budget=(None, 30 * 350_000),
)
RECIPES = {
    "compact": Recipe(
        loss=compact_loss,
        muon=True,
        rate=lambda done: min(0.1 + done / 0.01, 1.0, (1 - done) / 0.7),
        cpu_batch=32,
        gpu_batch=256,
        gpu_repeats=4,
        crop_until=0.88,
        free_norms_until=0.8,
        paper_augmentation=False,
        budget=(60.0, None),
    ),
    "dspdh-hrnet32": _PAPER,
    "spdh-hrnet32": _PAPER,
}
