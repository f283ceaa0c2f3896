"""The versioned file that holds a camera's pose."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from dspdh_ros.errors import DspdhError
from dspdh_ros.files import mapping, matrix, number, read_mapping, whole_number, write_text
from dspdh_ros.geometry import Array, from_quaternion, quaternions

FORMAT = 1
_FARTHEST = 50.0
"""Metres along any axis from the robot's base to a camera."""


@dataclass(frozen=True)
class Calibration:
    """Where the camera is. Only the transform is needed; uncertainties are 95% bounds."""

    base_from_camera: Array
    """(4, 4), from the optical frame to the robot's root link."""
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

    @classmethod
    def load(cls, path: str | Path) -> "Calibration":
        """Read a file that `save` wrote, or a YAML or JSON file with just `base_from_camera`."""
        content = read_mapping(Path(path).expanduser())
        version = content.get("format", FORMAT)
        if number(version, f"{path}: format") != FORMAT:
            raise DspdhError(f"{path} has format {version}, and this release reads up to {FORMAT}: upgrade dspdh_ros")
        mapping(content, str(path), ("format", *(field.name for field in fields(cls))))
        what = f"{path}: base_from_camera"
        transform = as_transform(matrix(content.get("base_from_camera"), f"{what}, in 4 rows of 4 numbers,", 16), what)
        given = {key: value for key, value in content.items() if key not in ("format", "base_from_camera")}
        return cls(transform, **{key: _entry(key, value, path) for key, value in given.items() if value is not None})

    def save(self, path: str | Path) -> None:
        """Write JSON."""
        content = {"format": FORMAT, **asdict(self), "base_from_camera": self.base_from_camera.tolist()}
        lines = ",\n".join(
            f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items() if value is not None
        )
        write_text(Path(path).expanduser(), f"{{\n{lines}\n}}\n")


def _entry(key: str, value: Any, path: str | Path) -> Any:
    """One of the optional entries, as the type of its field."""
    what = f"{path}: {key}"
    if key in ("base_frame", "camera_frame"):
        return str(value)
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
    if fault := _fault(transform):
        raise DspdhError(
            f"{name} must be 4 rows of 4 numbers: a rotation and a translation in metres, over 0 0 0 1. {fault}"
        )
    return from_quaternion(quaternions(transform), transform[:3, 3])


def _fault(transform: Array) -> str:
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
