"""Running a model's network on the device that was asked for."""

import gzip
import importlib.util
import logging
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import llvmlite.binding as llvm
import numpy as np

from dspdh_ros import resources
from dspdh_ros.errors import DeviceError
from dspdh_ros.geometry import Array
from dspdh_ros.inference import tensorrt
from dspdh_ros.inference.folder import GRAPH, INT8_GRAPH, ModelFolder
from dspdh_ros.settings import DEVICES

try:
    import onnxruntime as ort
except ModuleNotFoundError as error:
    raise DeviceError("ONNX Runtime is not installed: install dspdh_ros[cpu] or dspdh_ros[gpu]") from error

_PROVIDERS = {"tensorrt": "TensorrtExecutionProvider", "cuda": "CUDAExecutionProvider"}
_GPU_BACKENDS = {
    "auto": ("tensorrt", "cuda", "torch"),
    "cuda": ("cuda", "torch"),
    "cpu": (),
}
"""The back ends that are tried, in order, for a device. Any other device is the name of its only back end."""
WINDOW_STEP = 32
"""A window's sides are multiples of this many pixels, because the compact network halves its image five times."""
_log = logging.getLogger(__name__)


class Runtime(Protocol):
    """One network on one device, for one thread."""

    device: str
    """The device, back end and precision, as text for the user."""
    takes_windows: bool
    """Whether the image may be smaller than the model camera's, in steps of `WINDOW_STEP` pixels."""

    def __call__(self, xyz: Array) -> tuple[Array, Array]:
        """The uv and uz heatmaps of an XYZ image (3, H, W). The next call may overwrite them."""


def open_runtime(model: ModelFolder, device: str, threads: int = 0, int8: bool = True) -> Runtime:
    """Open and warm up a runtime. If no GPU can be used, `auto` logs why and takes the CPU; a GPU device raises."""
    if device not in DEVICES:
        raise DeviceError(f"unknown device {device!r}; choose from {', '.join(DEVICES)}")
    reasons = []
    for backend in _GPU_BACKENDS.get(device, (device,)):
        try:
            runtime = _torch_runtime(model, device) if backend == "torch" else _GpuRuntime(model, backend)
            break
        except DeviceError as error:
            reasons.append(str(error))
    else:
        if device not in ("auto", "cpu"):
            raise DeviceError(f"device {device} is not available: {'; '.join(reasons)}")
        runtime = CpuRuntime(model, int8 and model.has_int8 and int8_is_safe(), threads)
    _log.info("Running on %s%s", runtime.device, f" ({'; '.join(reasons)})" if reasons else "")
    return runtime


def int8_is_safe() -> bool:
    """Whether int8 suits this CPU. On x86 without VNNI, its sums either overflow or are no faster than fp32."""
    features = llvm.get_host_cpu_features()
    return "sse2" not in features or bool(features.get("avx512vnni") or features.get("avxvnni"))


def _torch_runtime(model: ModelFolder, device: str) -> Runtime:
    if not importlib.util.find_spec("torch"):
        raise DeviceError("torch is not installed")
    # Importing torch costs seconds and hundreds of megabytes, so `auto` does it only if there is an NVIDIA driver.
    if device == "auto" and not any(Path(node).exists() for node in ("/dev/nvidiactl", "/dev/dxg", "/dev/nvgpu")):
        raise DeviceError("there is no NVIDIA driver")
    try:
        from dspdh_ros.networks.runtime import TorchRuntime
    except (ImportError, OSError) as error:
        raise DeviceError(f"torch does not load: {error}") from error
    return TorchRuntime(model)


class CpuRuntime:
    """Runs the fp32 or the int8 graph on the CPU."""

    def __init__(self, model: ModelFolder, int8: bool, threads: int = 0) -> None:
        self.device = f"cpu (ONNX Runtime, {'int8' if int8 else 'fp32'})"
        graph = (
            gzip.decompress((model.folder / INT8_GRAPH).read_bytes()) if int8 else (model.folder / GRAPH).read_bytes()
        )
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads or min(resources.cores(), 4)
        # Workers spin between the layers of a run, but not between runs, where DDS needs the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = ort.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self.takes_windows = isinstance(self._session.get_inputs()[0].shape[-1], str)
        self(np.zeros(model.shapes["xyz"][1:], np.float32))

    def __call__(self, xyz: Array) -> tuple[Array, Array]:
        uv, uz = self._session.run(("uv", "uz"), {"xyz": xyz[None]})
        return uv[0], uz[0]


class _GpuRuntime:
    """Runs the fp16 graph on buffers that stay on the GPU, as a CUDA graph if one can be captured."""

    takes_windows = False

    def __init__(self, model: ModelFolder, backend: str) -> None:
        if _PROVIDERS[backend] not in ort.get_available_providers():
            raise DeviceError(f"this ONNX Runtime has no {backend} provider")
        if hasattr(ort, "preload_dlls"):  # Jetson builds can be older than 1.21
            ort.preload_dlls()
        from dspdh_ros.inference.half import half_precision

        self._shapes = model.shapes
        graph = half_precision(model.folder / GRAPH, self._shapes)
        if backend == "tensorrt":
            tensorrt.load_libraries()
            tensorrt.with_engine_cache(graph + ort.__version__.encode(), partial(self._start, graph, backend))
        else:
            self._start(graph, backend)

    def _start(self, graph: bytes, backend: str, engines: Path | None = None) -> None:
        for capture in (True, False):
            try:
                self._open(graph, backend, engines, capture)
                self.device = f"{backend} (ONNX Runtime, fp16{', CUDA graph' if capture else ''})"
                return
            except Exception as error:  # ONNX Runtime's errors share no base class
                failure = " ".join(str(error).split())
        raise DeviceError(f"the {backend} provider did not start: {failure}")

    def _open(self, graph: bytes, backend: str, engines: Path | None, capture: bool) -> None:
        providers: list[Any] = [(_PROVIDERS["cuda"], {"enable_cuda_graph": capture and backend == "cuda"})]
        if backend == "tensorrt":
            options = {
                "trt_engine_cache_enable": True,
                "trt_timing_cache_enable": True,
                "trt_cuda_graph_enable": capture,
            }
            # trt_fp16_enable stays off. The graph states its own types, and the option would compute uz in fp16.
            providers.insert(0, (_PROVIDERS[backend], {**options, "trt_engine_cache_path": str(engines)}))
        self._session = ort.InferenceSession(graph, providers=providers, enable_fallback=0)
        if self._session.get_providers()[0] != _PROVIDERS[backend]:
            raise DeviceError("its libraries or a GPU are missing")
        shapes = list(self._shapes.values())
        self._xyz, *self._maps = (ort.OrtValue.ortvalue_from_shape_and_type(s, np.float32, "cuda") for s in shapes)
        self._binding = self._session.io_binding()
        self._binding.bind_ortvalue_input("xyz", self._xyz)
        for name, value in zip(("uv", "uz"), self._maps, strict=True):
            self._binding.bind_ortvalue_output(name, value)
        for _ in range(3):
            if not all(np.isfinite(maps).all() for maps in self(np.zeros(shapes[0][1:], np.float32))):
                raise DeviceError("its heatmaps are not finite")

    def __call__(self, xyz: Array) -> tuple[Array, Array]:
        try:
            self._xyz.update_inplace(xyz[None])
            self._session.run_with_iobinding(self._binding)
            return self._maps[0].numpy()[0], self._maps[1].numpy()[0]
        except Exception as error:
            raise DeviceError(f"the GPU failed: {error}") from error
