"""A robot's 3D pose from an outside depth camera."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dspdh_ros.calibration.calibrator import Calibrator
    from dspdh_ros.cell import Cell
    from dspdh_ros.errors import DspdhError
    from dspdh_ros.estimator import Estimator
    from dspdh_ros.pose import Pose, Status
    from dspdh_ros.reasons import Reason
    from dspdh_ros.safety.encoders import EncoderCheck
    from dspdh_ros.safety.monitor import Monitor
    from dspdh_ros.sensing.camera import Camera

__all__ = [
    "Calibrator",
    "Camera",
    "Cell",
    "DspdhError",
    "EncoderCheck",
    "Estimator",
    "Monitor",
    "Pose",
    "Reason",
    "Status",
]

# ONNX Runtime reports to Microsoft unless it finds this variable when it is imported. Child processes inherit it.
if "ORT_DISABLE_TELEMETRY" not in os.environ:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if runtime := sys.modules.get("onnxruntime"):
        runtime.disable_telemetry_events()

_HOMES = {
    "Calibrator": "calibration.calibrator",
    "EncoderCheck": "safety.encoders",
    "Monitor": "safety.monitor",
    "Camera": "sensing.camera",
    "DspdhError": "errors",
    "Estimator": "estimator",
    "Cell": "cell",
    "Pose": "pose",
    "Reason": "reasons",
    "Status": "pose",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `dspdh --help` loads no numerical library."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        home = import_module(f"{__name__}.{_HOMES[name]}")
    except AttributeError as error:  # Python would take it to mean that the name does not exist, and drop the cause
        raise ImportError(f"a library that {name} needs does not load: {error}") from error
    return getattr(home, name)
