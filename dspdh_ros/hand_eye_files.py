"""The calibration files of easy_handeye (ROS 1) and easy_handeye2, translated to the keys of this package's own."""

from typing import Any

import numpy as np

from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import from_quaternion
from dspdh_ros.typed_files import flag, mapping, number

_TYPES = ("eye_in_hand", "eye_on_base")


def is_hand_eye(content: dict[str, Any]) -> bool:
    """Whether a file's content is one of these tools'. Early releases of easy_handeye have no `parameters` section."""
    return "parameters" in content or "eye_on_hand" in content


def translated(content: dict[str, Any], path: str) -> dict[str, Any]:
    """The content as `base_from_camera` or `link_from_camera`, with the names of the frames at its two ends."""
    parameters = content.get("parameters", content)
    if not isinstance(parameters, dict):
        raise DspdhError(f"{path}: parameters must hold `key: value` pairs")

    def frame(key: str) -> str:
        if not parameters.get(key):
            raise DspdhError(f"{path} does not name its {key}")
        return str(parameters[key]).lstrip("/")

    if "eye_on_hand" in parameters:
        in_hand = flag(parameters["eye_on_hand"], f"{path}: eye_on_hand")
    elif parameters.get("calibration_type") in _TYPES:
        in_hand = parameters["calibration_type"] == "eye_in_hand"
    else:
        raise DspdhError(f"{path}: calibration_type must be {' or '.join(_TYPES)}")
    pose, tracking = _pose(content, path), {"tracking_frame": frame("tracking_base_frame")}
    if in_hand:
        return {"link": frame("robot_effector_frame"), "link_from_camera": pose, **tracking}
    return {"base_frame": frame("robot_base_frame"), "base_from_camera": pose, **tracking}


def _pose(content: dict[str, Any], path: str) -> Any:
    if "transformation" in content:
        values = _numbers(content["transformation"], f"{path}: transformation", "x y z qx qy qz qw")
    else:
        parts = mapping(content.get("transform"), f"{path}: transform", ("translation", "rotation"))
        values = _numbers(parts.get("translation"), f"{path}: translation", "x y z")
        values += _numbers(parts.get("rotation"), f"{path}: rotation", "x y z w")
    if abs((length := np.linalg.norm(values[3:])) - 1) > 0.02:
        raise DspdhError(f"{path}: the rotation must be a quaternion of length 1, and has length {length:.3g}")
    return from_quaternion(np.array(values[3:]), values[:3]).tolist()


def _numbers(section: Any, what: str, keys: str) -> list[float]:
    mapping(section, what, keys.split())
    return [number(section.get(key), f"{what}: {key}") for key in keys.split()]
