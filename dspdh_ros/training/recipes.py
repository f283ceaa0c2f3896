"""How each architecture is trained."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from dspdh_ros.networks.blocks import Network
from dspdh_ros.training.losses import Truth, compact_loss, paper_loss


class Optimiser:
    """Muon on the inner convolutions and AdamW on the rest, or Adam on everything."""

    def __init__(self, network: Network, muon: bool) -> None:
        named = dict(network.named_parameters())
        self._kernels = [p for name, p in named.items() if muon and p.ndim == 4 and "_out" not in name]
        rest = [p for p in named.values() if not any(p is kernel for kernel in self._kernels)]
        # Muon takes matrices: these views share the channels-last kernels' memory.
        self._matrices = [_as_matrix(kernel.detach()) for kernel in self._kernels]
        self.parts: list[torch.optim.Optimizer] = [torch.optim.Adam(rest, 1e-3)]
        if muon:
            self.parts = [
                torch.optim.AdamW(rest, 3e-3, betas=(0.9, 0.99), weight_decay=0.0),
                torch.optim.Muon(self._matrices, 0.015, weight_decay=0.01, momentum=0.9, ns_steps=4),
            ]

    def step(self, rate: float) -> None:
        """Take a step at `rate` times the full learning rate."""
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        for part in self.parts:
            part.param_groups[0]["lr"] = part.defaults["lr"] * rate
            part.step()


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)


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
