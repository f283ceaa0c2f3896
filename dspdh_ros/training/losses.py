"""Target heatmaps, and the two losses."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dspdh_ros.inference.heatmaps import Layout
from dspdh_ros.networks.blocks import Network

_METRE_WEIGHT = 12.0
"""The loss for an error of one metre, relative to the heatmaps' cross-entropy."""


class Truth(NamedTuple):
    """The true keypoints of a batch."""

    pixels: Tensor
    """(N, J, 2), in the image that the network is given."""
    depth: Tensor
    """(N, J) metres."""
    seen: Tensor
    """(N, J): 1 for a joint in the field of view, hidden or not, else 0."""


def _cells(count: int, layout: Layout, like: Tensor) -> Tensor:
    """The pixel coordinates of the centres of `count` heatmap cells, on the device of `like`."""
    return torch.arange(count, device=like.device) * layout.stride + layout.centre


def _gaussian(distance: Tensor, sigma: Tensor | float) -> Tensor:
    return torch.exp((-0.5 * (distance / sigma) ** 2).clamp(min=-30))


def uv_target(truth: Truth, layout: Layout, rows: int, columns: int) -> Tensor:
    """A Gaussian at each joint's pixel, smaller for far joints: (N, J, rows, columns)."""
    sigma = (layout.sigma * layout.camera.fx / truth.depth)[..., None]
    across = _gaussian(_cells(columns, layout, sigma) - truth.pixels[..., :1], sigma)
    down = _gaussian(_cells(rows, layout, sigma) - truth.pixels[..., 1:], sigma) * truth.seen[..., None]
    return down[..., None] * across[..., None, :]


def uz_target(truth: Truth, layout: Layout) -> Tensor:
    """A Gaussian in the metric (X, Z) plane, over depth bins and columns of the whole image."""
    camera, depth = layout.camera, truth.depth[..., None, None]
    z = torch.tensor(layout.depths[:, None]).to(depth)
    x = (_cells(camera.width // layout.stride, layout, depth) - camera.cx) / camera.fx * z
    joint_x = (truth.pixels[..., :1, None] - camera.cx) / camera.fx * depth
    return _gaussian(x - joint_x, layout.sigma) * (_gaussian(z - depth, layout.sigma) * truth.seen[..., None, None])


def paper_loss(network: Network, outputs: tuple[Tensor, Tensor], truth: Truth) -> Tensor:
    """The papers' loss: the mean squared error of both heatmaps."""
    uv, uz = network.heatmaps(*outputs)
    loss = functional.mse_loss(uv, uv_target(truth, network.layout, *uv.shape[2:]))
    return loss + functional.mse_loss(uz, uz_target(truth, network.layout))


def compact_loss(network: Network, outputs: tuple[Tensor, Tensor], truth: Truth) -> Tensor:
    """The cross-entropy of uv, divided by the targets' total mass, plus L1 losses on depth and on the centroid."""
    logits, depth = outputs
    layout = network.layout
    rows, columns = logits.shape[2:]
    target = uv_target(truth, layout, rows, columns)
    mass = target.sum().clamp(min=20.0)
    entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="sum") / mass

    # The other losses cover only the cells that the decoder reads: 7x7 around each joint.
    steps = torch.arange(-3, 4, device=logits.device)
    cell = ((truth.pixels - layout.centre) / layout.stride).round().long()
    window = cell[..., None, :] + torch.cartesian_prod(steps, steps)
    inside = (window[..., 0] % columns == window[..., 0]) & (window[..., 1] % rows == window[..., 1])
    index = (window[..., 1] * columns + window[..., 0]) * inside
    logits, depth, target = (x.flatten(2).gather(2, index) for x in (logits, depth, target))
    counted = truth.seen * inside[..., 24]  # Cell 24 is the window's centre.

    def normalised(weights: Tensor) -> Tensor:
        return weights / weights.sum(2, keepdim=True).clamp(min=1e-12)

    spread = (normalised(target * inside) * (depth - truth.depth[..., None]).abs()).sum(2)
    weights = normalised(logits.sigmoid() ** 2 * inside)
    pixel = (weights[..., None] * (window * layout.stride + layout.centre)).sum(2)
    lateral = (pixel - truth.pixels).abs().sum(2) * truth.depth / layout.camera.fx
    axial = ((weights * depth).sum(2) - truth.depth).abs()
    return entropy + _METRE_WEIGHT * ((spread + lateral + axial) * counted).sum() / counted.sum().clamp(min=1)
