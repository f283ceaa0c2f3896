"""The architectures by name, and their weights on disk."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from dspdh_ros.errors import ModelError
from dspdh_ros.inference.heatmaps import Layout
from dspdh_ros.networks.blocks import Network
from dspdh_ros.networks.compact import Compact
from dspdh_ros.networks.hrnet import Paper
from dspdh_ros.sensing.camera import Camera

_COMPACT = Layout(Camera(384, 256, 212.0, 212.0, 191.5, 127.5), 4, 0.3, 0.04, 112, 0.05, "centroid")
_PAPER = Layout(Camera(384, 192, 212.0, 212.0, 191.5, 95.5), 1, 0.5, 0.015, 192, 0.05, "argmax")
_ARCHITECTURES: dict[str, tuple[Callable[[int, Layout], Network], Layout]] = {
    "compact": (Compact, _COMPACT),
    "dspdh-hrnet32": (partial(Paper, branches=True), _PAPER),
    "spdh-hrnet32": (partial(Paper, branches=False), _PAPER),
}


def build(architecture: str, joints: int) -> Network:
    """Build an untrained network with a channel for each of `joints` keypoints."""
    if architecture not in _ARCHITECTURES:
        raise ModelError(f"unknown architecture {architecture!r}; choose from {', '.join(_ARCHITECTURES)}")
    make, layout = _ARCHITECTURES[architecture]
    return make(joints, layout)


def read_weights(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors file."""
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise ModelError(f"cannot read the weights {path}: {error}") from error


def load(architecture: str, joints: int, path: Path) -> Network:
    """Load a trained network from a file of weights, in evaluation mode."""
    network = build(architecture, joints)
    try:
        network.load_state_dict(read_weights(path))
    except RuntimeError as error:
        raise ModelError(f"{path} does not hold a {architecture} network with {joints} channels") from error
    return network.eval()


def write_weights(network: Network, path: Path) -> None:
    """Store the convolution kernels in fp16. The other tensors have a wider range, and keep their types."""
    state = network.state_dict().items()
    path.write_bytes(save({name: (t.half() if t.ndim == 4 else t).cpu().contiguous() for name, t in state}))


def fold_norms(network: nn.Module) -> None:
    """Merge each BatchNorm into its convolution. The network can no longer be trained afterwards."""
    for module in network.modules():
        if isinstance(getattr(module, "norm", None), nn.BatchNorm2d):
            module.conv = torch.nn.utils.fuse_conv_bn_eval(module.conv, module.norm)  # type: ignore[arg-type,type-var]
            module.norm = nn.Identity()
