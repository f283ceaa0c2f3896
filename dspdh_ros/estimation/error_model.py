"""How exact a network's keypoints are. `dspdh fit` measures it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from dspdh_ros.atomic import write_text
from dspdh_ros.geometry import Array

_FAINT = 0.25
"""The peak height below which a keypoint's weight fades out altogether."""


@dataclass(frozen=True)
class ErrorModel:
    """The content of a model folder's `error_model.json`."""

    keypoint_spread: list[float]
    """(a, b, c): the network's error along each axis is `a + b * (1 - height) ** c` metres."""
    source: str
    """The command that fitted them, and on what."""

    @classmethod
    def load(cls, path: Path) -> "ErrorModel":
        """A file of an earlier release has more keys, for which there is no use."""
        stored = json.loads(path.read_bytes())
        least, growth, power = map(float, stored["keypoint_spread"])
        return cls([least, growth, power], stored["source"])

    def save(self, path: Path) -> None:
        write_text(path, json.dumps(asdict(self), indent=1) + "\n")

    def spreads(self, heights: Array) -> Array:
        """The network's error along each axis, in metres, at these peak heights."""
        least, growth, power = self.keypoint_spread
        return (least + growth * (1 - heights) ** power) / np.clip(heights / _FAINT, 1e-4, 1)
