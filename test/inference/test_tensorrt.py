from ctypes.util import find_library
from importlib.util import find_spec

import pytest

from dspdh_ros.errors import DeviceError
from dspdh_ros.inference import tensorrt


def build(folder):
    """Like the provider, use the engine that is there or else write one."""
    if not (folder / "engine").exists():
        (folder / "engine").write_text("built")
    elif (folder / "engine").read_text() == "damaged":
        raise DeviceError("the engine does not load")


@pytest.fixture
def engine(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    tensorrt.with_engine_cache(b"graph", build)
    (path,) = tmp_path.rglob("engine")
    return path


def test_stored_engines_outlast_a_start_that_fails_for_another_reason(engine, tmp_path):
    def fail(_):
        raise DeviceError("a library is missing")

    engine.write_text("stored")
    with pytest.raises(DeviceError, match="a library is missing"):
        tensorrt.with_engine_cache(b"graph", fail)
    tensorrt.with_engine_cache(b"graph", build)
    assert [path.read_text() for path in tmp_path.rglob("engine")] == ["stored"]


def test_a_damaged_engine_is_replaced(engine, tmp_path):
    engine.write_text("damaged")
    tensorrt.with_engine_cache(b"graph", build)
    assert list(tmp_path.rglob("engine")) == [engine] and engine.read_text() == "built"


@pytest.mark.skipif(bool(find_library("nvinfer") or find_spec("tensorrt_libs")), reason="TensorRT is installed")
def test_a_missing_tensorrt_is_named_with_its_extra():
    with pytest.raises(DeviceError, match=r"libnvinfer\.so\.10.*dspdh_ros\[tensorrt\]"):
        tensorrt.load_libraries()
