"""The torch back end, for machines whose ONNX Runtime cannot reach the GPU."""

import torch
from torch import nn

from dspdh_ros.errors import DeviceError
from dspdh_ros.geometry import Array
from dspdh_ros.inference.folder import WEIGHTS, ModelFolder
from dspdh_ros.networks import catalogue
from dspdh_ros.networks.blocks import EndToEndNetwork


def half_network(model: ModelFolder) -> EndToEndNetwork:
    """The model's network with its convolutions, and only those, in fp16."""
    network = EndToEndNetwork(catalogue.load(model.architecture, model.channel_count, model.folder / WEIGHTS))
    catalogue.fold_norms(network)
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.half()
    return network.eval().requires_grad_(False)


class TorchRuntime:
    """Replays the upload, the network and the download as one CUDA graph, between pinned host buffers."""

    device = "cuda (torch, fp16, CUDA graph)"
    takes_windows = False

    def __init__(self, model: ModelFolder) -> None:
        if not torch.cuda.is_available():
            raise DeviceError("torch sees no GPU")
        try:
            self._capture(model)
        except RuntimeError as error:
            raise DeviceError(f"torch could not use the GPU: {error}") from error

    def _capture(self, model: ModelFolder) -> None:
        self._network = half_network(model).to("cuda", memory_format=torch.channels_last)  # type: ignore[call-overload]
        camera = model.layout.camera
        self._xyz = torch.zeros(1, 3, camera.height, camera.width).pin_memory()
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            for _ in range(3):
                maps = self._network(self._xyz.cuda())
        torch.cuda.synchronize()
        self._maps = [torch.empty(heatmap.shape).pin_memory() for heatmap in maps]
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            for host, heatmap in zip(self._maps, self._network(self._xyz.cuda(non_blocking=True)), strict=True):
                host.copy_(heatmap.contiguous(), non_blocking=True)

    def __call__(self, xyz: Array) -> tuple[Array, Array]:
        self._xyz.numpy()[0] = xyz
        try:
            self._graph.replay()
            torch.cuda.synchronize()
        except RuntimeError as error:
            raise DeviceError(f"the GPU failed: {error}") from error
        return self._maps[0].numpy()[0], self._maps[1].numpy()[0]
