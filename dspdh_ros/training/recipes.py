"""How each architecture is trained."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from dspdh_ros.networks.blocks import Network
from dspdh_ros.training.losses import Truth, compact_loss, paper_loss


@dataclass(frozen=True)
class Recipe:
    """Schedules are functions of the share of the run that is done."""

    loss: Callable[[Network, tuple[Tensor, Tensor], Truth], Tensor]
    muon: bool
    rate: Callable[[float], float]
    cpu_batch: int
    gpu_batch: int
    crop_until: float
    """Until then the network sees only a window round the robot, which halves the cost of a frame."""
    free_norms_until: float
    """After that BatchNorm keeps its statistics. Those of a small batch move every joint by a centimetre or so."""
    paper_augmentation: bool
    budget: tuple[float | None, int | None]
    """Minutes and frames of a run that names neither."""


_PAPER = Recipe(
    loss=paper_loss,
    muon=False,
    rate=lambda done: 0.1 ** ((done >= 0.5) + (done >= 0.75)),
    cpu_batch=16,
    gpu_batch=16,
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
        gpu_batch=128,
        crop_until=0.88,
        free_norms_until=0.8,
        paper_augmentation=False,
        budget=(60.0, None),
    ),
    "dspdh-hrnet32": _PAPER,
    "spdh-hrnet32": _PAPER,
}
