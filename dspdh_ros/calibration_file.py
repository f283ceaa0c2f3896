"""The versioned file that holds a camera's pose."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import numpy as np

from dspdh_ros.errors import DspdhError
from dspdh_ros.files import read_mapping, write_text
from dspdh_ros.geometry import Array, from_quaternion, quaternions

FORMAT = 1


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
        version, keys = content.pop("format", FORMAT), [field.name for field in fields(cls)]
        if version not in (FORMAT, str(FORMAT)):
            raise DspdhError(f"{path} has format {version}, and this release reads up to {FORMAT}: upgrade dspdh_ros")
        if unknown := [key for key in content if key not in keys]:
            raise DspdhError(f"{path} has an unknown key {unknown[0]!r}; the keys are format, {', '.join(keys)}")
        return cls(
            **{
                **content,
                "base_from_camera": as_transform(content.get("base_from_camera"), f"{path}: base_from_camera"),
            }
        )

    def save(self, path: str | Path) -> None:
        """Write JSON."""
        content = {"format": FORMAT, **asdict(self), "base_from_camera": self.base_from_camera.tolist()}
        lines = ",\n".join(
            f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items() if value is not None
        )
        write_text(Path(path).expanduser(), f"{{\n{lines}\n}}\n")


def as_transform(value: object, name: str) -> Array:
    """A rigid 4x4 from a user's numbers, with their rounding taken out."""
    try:
        matrix = np.array(value, float).reshape(4, 4)
    except (TypeError, ValueError):
        matrix = np.zeros((4, 4))
    turn = matrix[:3, :3]
    rigid = np.allclose(turn @ turn.T, np.eye(3), atol=0.02) and np.allclose(matrix[3], (0, 0, 0, 1))
    if not (rigid and np.linalg.det(turn) > 0 and abs(matrix).max() < 50):
        raise DspdhError(f"{name} must be 4 rows of 4 numbers: a rotation and a translation in metres, over 0 0 0 1")
    return from_quaternion(quaternions(matrix), matrix[:3, 3])
