"""The papers' networks: HRNet-32 (Sun et al., 2019) with D-SPDH's two branches or SPDH's single head."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dspdh_ros.inference.heatmaps import Layout
from dspdh_ros.networks.blocks import Conv, Network, Residual, basic

_WIDTHS = (32, 64, 128, 256)


def _resample(source: int, target: int) -> nn.Module:
    """The layers that take features from the resolution `source` to the resolution `target`."""
    source_width, target_width = _WIDTHS[source], _WIDTHS[target]
    if source == target:
        return nn.Identity()
    if source > target:
        return nn.Sequential(
            Conv(source_width, target_width, 1, linear=True), nn.Upsample(scale_factor=2.0 ** (source - target))
        )
    halvings = [Conv(source_width, source_width, stride=2) for _ in range(target - source - 1)]
    return nn.Sequential(*halvings, Conv(source_width, target_width, stride=2, linear=True))


class _Exchange(nn.Module):
    """An HRNet module: four blocks at each resolution, and then all resolutions fused into the first `outputs`."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(nn.Sequential(*(basic(w) for _ in range(4))) for w in _WIDTHS[:inputs])
        self.routes = nn.ModuleList(_resample(i, o) for o in range(outputs) for i in range(inputs))

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        levels = [branch(x) for branch, x in zip(self.branches, levels, strict=True)]
        routed = [route(levels[n % len(levels)]) for n, route in enumerate(self.routes)]
        groups = (routed[start : start + len(levels)] for start in range(0, len(routed), len(levels)))
        return [functional.relu(sum(group[1:], group[0])) for group in groups]


class HRNet32(nn.Module):
    """The HRNet-32 backbone without its last layer. It gives 32 channels at a quarter of the input's size."""

    def __init__(self) -> None:
        super().__init__()
        bottlenecks = (
            Residual(Conv(n, 64, 1), Conv(64, 64), Conv(64, 256, 1, linear=True)) for n in (64, 256, 256, 256)
        )
        self.stem = nn.Sequential(Conv(3, 64, stride=2), Conv(64, 64, stride=2), *bottlenecks)
        self.first = Conv(256, 32)
        self.deeper = nn.ModuleList([Conv(256, 64, stride=2), Conv(64, 128, stride=2), Conv(128, 256, stride=2)])
        self.stages = nn.ModuleList(
            nn.Sequential(*(_Exchange(n, out) for out in outputs))
            for n, outputs in ((2, [2]), (3, [3, 3, 3, 3]), (4, [4, 4, 1]))
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        levels = [self.first(x)]
        for deeper, stage in zip(self.deeper, self.stages, strict=True):
            levels = stage([*levels, deeper(x)])
            x = levels[-1]
        return levels[0]


class Paper(Network):
    """D-SPDH if `branches` is true, and otherwise SPDH. The raw outputs are heatmaps at a quarter of their size."""

    scale: Tensor

    def __init__(self, joints: int, layout: Layout, branches: bool) -> None:
        super().__init__(layout)
        self.backbone = HRNet32()
        self.trunks = nn.ModuleList([basic(128, inputs=32), basic(128, inputs=32)] if branches else [nn.Identity()])
        outputs = [nn.Conv2d(128, joints, 1) if branches else nn.Conv2d(32, 2 * joints, 1) for _ in self.trunks]
        for output in outputs:
            nn.init.normal_(output.weight, std=0.001)
            nn.init.zeros_(output.get_parameter("bias"))
        self.heads_out = nn.ModuleList(outputs)
        self.register_buffer("scale", 1 / torch.tensor([3.0, 2.0, 5.0]).view(3, 1, 1), persistent=False)

    def forward(self, xyz: Tensor) -> tuple[Tensor, Tensor]:
        x = self.backbone((xyz * self.scale).to(self.backbone.first.conv.weight.dtype))
        maps = [head(trunk(x)).float() for trunk, head in zip(self.trunks, self.heads_out, strict=True)]
        uv, uz = maps if len(maps) == 2 else maps[0].chunk(2, 1)
        return uv, uz

    def heatmaps(self, uv: Tensor, uz: Tensor) -> tuple[Tensor, Tensor]:
        uv, uz = (functional.interpolate(x, scale_factor=4.0, mode="bicubic") for x in (uv, uz))
        return uv, uz
