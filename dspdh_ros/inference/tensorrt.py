"""What ONNX Runtime's TensorRT provider needs around it: its libraries, and a folder for its engines."""

import ctypes
import shutil
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from dspdh_ros import resources
from dspdh_ros.atomic import atomic_path
from dspdh_ros.errors import DeviceError

_LIBRARIES = ("libnvinfer.so.10", "libnvonnxparser.so.10")
"""The libraries that the provider is linked against."""


def load_libraries() -> None:
    """Load TensorRT from pip's package or else from the system. `preload_dlls` loads only CUDA and cuDNN."""
    with suppress(ModuleNotFoundError):
        import tensorrt_libs  # noqa: F401  (importing it loads them)
    try:
        for library in _LIBRARIES:
            ctypes.CDLL(library)
    except OSError as error:
        raise DeviceError(f"TensorRT 10 does not load ({error}): install dspdh_ros[tensorrt]") from error


def with_engine_cache(key: bytes, start: Callable[[Path], None]) -> None:
    """Call `start` with a folder for its engines, which take minutes to build.

    Stored engines can be stale or damaged, but a start also fails for other reasons, such as a busy GPU. So they are
    replaced only once a start without them has worked.
    """
    folder = resources.cache() / "tensorrt" / sha256(key).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    stored = any(folder.iterdir())
    try:
        start(folder)
    except DeviceError:
        if not stored:
            raise
        with atomic_path(folder) as fresh:
            fresh.mkdir()
            start(fresh)
            shutil.rmtree(folder)
