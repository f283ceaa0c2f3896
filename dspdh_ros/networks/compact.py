"""The default network: D-SPDH's inputs and outputs on a backbone small enough for a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dspdh_ros.inference.heatmaps import Layout
from dspdh_ros.networks.blocks import Conv, Network, basic


class Compact(Network):
    """A small encoder and decoder. One branch gives uv logits, and the other a depth in metres for each uv cell.

    The uz heatmap is computed from the two, so that no convolution has to turn image rows into depth rows.
    """

    depths: Tensor

    def __init__(self, joints: int, layout: Layout) -> None:
        super().__init__(layout)
        self.down8 = nn.Sequential(
            Conv(4, 16, stride=2), Conv(16, 32, stride=2), Conv(32, 32), Conv(32, 64, stride=2), basic(64)
        )
        self.down16 = nn.Sequential(Conv(64, 128, stride=2), basic(128), basic(128))
        self.down32 = nn.Sequential(Conv(128, 256, stride=2), basic(256), basic(256))
        self.up32, self.mix16 = Conv(256, 128, 1), basic(128, 1)
        self.up16, self.skip8, self.mix8 = Conv(128, 96, 1), Conv(64, 96, 1), Conv(96, 96)
        self.uv, self.uz = basic(96, 1), basic(96, 1)
        self.uv_out, self.uz_out = nn.Conv2d(96, 4 * joints, 1), nn.Conv2d(96, 4 * joints, 1)
        nn.init.zeros_(self.uz_out.weight)
        self.register_buffer("depths", torch.tensor(layout.depths[:, None]).float(), persistent=False)

    def forward(self, xyz: Tensor) -> tuple[Tensor, Tensor]:
        z = xyz[:, 2:]
        valid = (z > 0).to(xyz.dtype)
        x = torch.cat([xyz[:, :2].clamp(-3, 3), (z.clamp(max=6) - 2) * valid, valid], 1)
        x8 = self.down8(x.to(self.uv_out.weight.dtype))
        x16 = self.down16(x8)
        x16 = self.mix16(x16 + functional.interpolate(self.up32(self.down32(x16)), scale_factor=2.0))
        x8 = self.mix8(self.skip8(x8) + functional.interpolate(self.up16(x16), scale_factor=2.0))
        logits = self.uv_out(self.uv(x8))
        depth = self.uz_out(self.uz(x8))
        # The offsets make an untrained network predict no joint, at a depth of 2 m.
        return functional.pixel_shuffle(logits, 2).float() - 6, functional.pixel_shuffle(depth, 2).float() + 2

    def heatmaps(self, uv: Tensor, uz: Tensor) -> tuple[Tensor, Tensor]:
        heat = uv.sigmoid()
        weights = (heat * heat).clamp(min=1e-12)
        z = (weights * uz).sum(2, keepdim=True) / weights.sum(2, keepdim=True)
        scale = 0.5**0.5 / self.layout.sigma
        gap = self.depths * scale - z * scale
        # The floor keeps denormal numbers, which are slow, out of the tails.
        return heat, (heat.amax(2, keepdim=True).clamp(min=1e-9).log() - gap * gap).clamp(min=-30).exp()
