"""Muon for the inner convolutions, and Adam for the rest."""

import llvmlite.binding as llvm
import torch
from torch import Tensor

from dspdh_ros.networks.blocks import Network


def autocast(device: torch.device) -> torch.autocast:
    """Compute in bfloat16 if the hardware supports it. Emulated bfloat16 is slower than fp32."""
    if device.type == "cuda":
        return torch.autocast("cuda", torch.bfloat16, torch.cuda.is_bf16_supported(including_emulation=False))
    native = any(has for name, has in llvm.get_host_cpu_features().items() if name.endswith("bf16"))
    return torch.autocast("cpu", torch.bfloat16, native)


class _Muon(torch.optim.Optimizer):
    """Muon (orthogonalised momentum). torch's version rejects convolution kernels and always computes in bfloat16."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in group["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel)).lerp_(kernel.grad, 0.1)
            update = kernel.grad.lerp(momentum, 0.9).flatten(1)
            rows, columns = update.shape
            with autocast(kernel.device):
                update = _orthogonalise(update.T).T if rows > columns else _orthogonalise(update)
            kernel.mul_(1 - 0.01 * group["lr"])
            kernel.sub_(update.reshape(kernel.shape), alpha=group["lr"] * max(1, rows / columns) ** 0.5)


def _orthogonalise(wide: Tensor) -> Tensor:
    """Four Newton-Schulz steps, which bring the singular values near 1."""
    wide = wide / wide.norm().clamp(min=1e-7)
    for _ in range(4):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), wide, beta=3.4445)
    return wide


class Optimiser:
    """Muon for the inner convolutions and Adam for the rest or, if `muon` is false, Adam for everything."""

    def __init__(self, network: Network, muon: bool) -> None:
        named = dict(network.named_parameters())
        inner = {name for name, parameter in named.items() if parameter.ndim == 4 and "_out" not in name}
        self.parts: list[torch.optim.Optimizer] = [torch.optim.Adam(named.values(), 1e-3)]
        if muon:
            self.parts = [
                torch.optim.Adam([named[name] for name in named if name not in inner], 3e-3, betas=(0.9, 0.99)),
                _Muon([named[name] for name in named if name in inner], {"lr": 0.015}),
            ]

    def step(self, rate: float) -> None:
        """Take a step at `rate` times the full learning rate."""
        for part in self.parts:
            part.param_groups[0]["lr"] = part.defaults["lr"] * rate
            part.step()
