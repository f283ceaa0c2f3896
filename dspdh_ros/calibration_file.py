"""The versioned file that holds the pose of one camera, or of each camera of a cell."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from dspdh_ros import hand_eye_files
from dspdh_ros.atomic import write_text
from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import Array, from_quaternion, quaternions
from dspdh_ros.typed_files import mapping, matrix, name_in, number, read_mapping, whole_number

ONE_CAMERA, BY_NAME = 1, 2
"""The format numbers. Format 2 holds, under `cameras`, the content of format 1 for each camera's name."""
_TRANSFORMS = ("base_from_camera", "base_from_root", "link_from_camera")
_FARTHEST = 50.0
"""Metres along any axis from the robot's base to a camera."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Calibration:
    """Where the camera is. Only the transform is needed; uncertainties are 95% bounds."""

    base_from_camera: Array
    """(4, 4), from the optical frame to `base_frame`, by default the root link. NaN for a camera on a `link`."""
    base_frame: str = ""
    camera_frame: str = ""
    frames: int = 0
    rejected_frames: int = 0
    residual_mm: float | None = None
    position_uncertainty_mm: float | None = None
    rotation_uncertainty_deg: float | None = None
    encoder_offsets: dict[str, float] | None = None
    """What had to be added to these joints' encoders, in radians or metres."""
    encoder_lag_s: float | None = None
    """What had to be added to the images' stamps to find their joint states."""
    unchecked_encoders: list[str] | None = None
    """The joints whose offset would pass for a turn of the camera."""
    depth_scale: float | None = None
    """The factor by which the depth had to be corrected."""
    base_from_root: Array | None = None
    """The pose of the robot's root link in `base_frame`, if that is another frame."""
    link: str = ""
    """The link or TF frame on which the camera rides, if it does."""
    link_from_camera: Array | None = None
    tracking_frame: str = ""
    """The TF frame whose pose is given, if that need not be the depth image's optical frame."""

    @classmethod
    def load(cls, path: str | Path) -> "Calibration":
        """Read a file that `save` wrote, one with just `base_from_camera`, or one of easy_handeye's."""
        calibration = load_calibration(path, "", shared=False)
        assert calibration
        return calibration

    def save(self, path: str | Path) -> None:
        """Write JSON."""
        write_text(Path(path).expanduser(), f'{{\n  "format": {ONE_CAMERA},\n{_json_lines(self, "  ")}\n}}\n')


def save_calibrations(path: str | Path, calibrations: Mapping[str, Calibration], cameras: int) -> None:
    """Write the calibrations, by name, of some or all of a cell's cameras. One camera gets the plain format."""
    if cameras == 1:
        next(iter(calibrations.values())).save(path)
        return
    blocks = ",\n".join(
        f"    {json.dumps(name)}: {{\n{_json_lines(c, ' ' * 6)}\n    }}" for name, c in calibrations.items()
    )
    write_text(Path(path).expanduser(), f'{{\n  "format": {BY_NAME},\n  "cameras": {{\n{blocks}\n  }}\n}}\n')


def load_calibration(path: str | Path, camera_name: str, shared: bool) -> Calibration | None:
    """One camera's calibration. `shared` says that several cameras of the cell are given this same file.

    A shared file must list cameras by name, and the result is None for a camera that it lacks.
    """
    content = dict(read_mapping(Path(path).expanduser()))
    if hand_eye_files.is_hand_eye(content):
        content = hand_eye_files.translated(content, str(path))
    version = content.pop("format", ONE_CAMERA)
    if number(version, f"{path}: format") not in (ONE_CAMERA, BY_NAME):
        raise DspdhError(f"{path} has format {version}, and this release reads up to {BY_NAME}: upgrade dspdh_ros")
    if "cameras" not in content:
        if shared:
            raise DspdhError(
                f"{path} holds the pose of one camera, and several would share it: calibrate with --cell, or give "
                "each camera its own calibration in the cell file"
            )
        return _parsed(content, str(path))
    cameras = mapping(content, str(path), ("format", "cameras"))["cameras"]
    if not (isinstance(cameras, dict) and cameras):
        raise DspdhError(f"{path}: cameras must hold a calibration under each camera's name")
    name = next(iter(cameras)) if not camera_name and len(cameras) == 1 else camera_name
    if name in cameras:
        return _parsed(cameras[name], f"{path}: {name}")
    fault = f"{path} holds the cameras {', '.join(cameras)}"
    if not shared:
        raise DspdhError(fault + (f", and not {name}" if name else ": give the cell file that names them"))
    _log.warning("%s, so the pose of %s will be found from the robots", fault, name)
    return None


def _json_lines(calibration: Calibration, indent: str) -> str:
    content = {
        key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in asdict(calibration).items()
    }
    unused = ["base_from_camera"] if calibration.link else ["link"]
    unused += ["tracking_frame"] * (not calibration.tracking_frame)
    return ",\n".join(
        f'{indent}"{key}": {json.dumps(value)}'
        for key, value in content.items()
        if value is not None and key not in unused
    )


def _parsed(content: Any, path: str) -> Calibration:
    mapping(content, path, ("format", *(field.name for field in fields(Calibration))))
    given = {key: value for key, value in content.items() if key != "format" and value is not None}
    rides = bool(given.get("link") or "link_from_camera" in given)
    if rides and (not given.get("link") or given.keys() & {"base_from_camera", "base_from_root"}):
        raise DspdhError(f"{path} must hold either base_from_camera, or link and link_from_camera")
    given.setdefault("link_from_camera" if rides else "base_from_camera", None)
    entries = {key: _entry(key, value, path) for key, value in given.items()}
    return Calibration(entries.pop("base_from_camera", np.full((4, 4), np.nan)), **entries)


def _entry(key: str, value: Any, path: str | Path) -> Any:
    """One of the optional entries, as the type of its field."""
    what = f"{path}: {key}"
    if key in _TRANSFORMS:
        return as_transform(matrix(value, f"{what}, in 4 rows of 4 numbers,", 16), what)
    if key in ("base_frame", "camera_frame", "link", "tracking_frame"):
        return "" if value == "" else name_in(value, what)
    if key == "unchecked_encoders":
        return [str(name) for name in (value if isinstance(value, list) else [value])]
    if key == "encoder_offsets":
        if not isinstance(value, dict):
            raise DspdhError(f"{what} must hold `joint: offset` pairs")
        return {joint: number(offset, f"{what}: {joint}") for joint, offset in value.items()}
    if key in ("frames", "rejected_frames"):
        return whole_number(value, what)
    return float(value) if value in ("NaN", "Infinity") else number(value, what)  # as `json` writes them


def as_transform(value: object, name: str) -> Array:
    """A rigid 4x4 from a user's numbers, with their rounding taken out."""
    try:
        transform = np.array(value, float).reshape(4, 4)
    except (TypeError, ValueError):
        transform = np.full((4, 4), np.nan)
    if fault := _why_not_a_pose(transform):
        raise DspdhError(
            f"{name} must be 4 rows of 4 numbers: a rotation and a translation in metres, over 0 0 0 1. {fault}"
        )
    return from_quaternion(quaternions(transform), transform[:3, 3])


def _why_not_a_pose(transform: Array) -> str:
    """Why a 4x4 is no camera pose; empty if it is one."""
    turn, distance = transform[:3, :3], abs(transform[:3, 3]).max()
    if not abs(transform).max() < 1e9:
        return "It is not 16 finite numbers"
    if not np.allclose(transform[3], (0, 0, 0, 1)):
        return "It is transposed" if np.allclose(transform[:, 3], (0, 0, 0, 1)) else "Its last row differs"
    if not np.allclose(turn @ turn.T, np.eye(3), atol=0.02):
        return "Its first three columns are no rotation"
    if np.linalg.det(turn) < 0:
        return "Its rotation is mirrored, as from a left-handed frame"
    return f"Its translation reaches {distance:g}, which looks like millimetres" if distance >= _FARTHEST else ""
