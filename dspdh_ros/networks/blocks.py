"""The layers and the base class that all architectures share."""

from torch import Tensor, nn
from torch.nn import functional

from dspdh_ros.inference.heatmaps import Layout


class Conv(nn.Module):
    """Convolution, BatchNorm and, unless `linear`, ReLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, linear: bool = False) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.linear = linear

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        return x if self.linear else functional.relu(x, inplace=True)


class Residual(nn.Module):
    """ReLU of a body's output plus its input, which is projected if the widths differ."""

    def __init__(self, *body: Conv) -> None:
        super().__init__()
        inputs, outputs = body[0].conv.in_channels, body[-1].conv.out_channels
        self.body = nn.Sequential(*body)
        self.skip = nn.Identity() if inputs == outputs else Conv(inputs, outputs, 1, linear=True)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.body(x) + self.skip(x), inplace=True)


def basic(width: int, kernel: int = 3, inputs: int | None = None) -> Residual:
    """ResNet's two-layer block."""
    return Residual(Conv(inputs or width, width, 3), Conv(width, width, kernel, linear=True))


class Network(nn.Module):
    """Maps XYZ images (N, 3, H, W) to uv and uz heatmaps. The images are in metres, with 0 for no reading.

    A call returns the two branches' raw outputs in fp32, whatever precision the convolutions ran in.
    `heatmaps` turns those into heatmaps.
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout

    def heatmaps(self, uv: Tensor, uz: Tensor) -> tuple[Tensor, Tensor]:
        """Turn the branches' raw outputs into the heatmaps that `Layout` describes."""
        raise NotImplementedError


class EndToEndNetwork(nn.Module):
    """A network from end to end, as it is exported and run."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, xyz: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.heatmaps(*self.network(xyz))
