"""What the camera sees when nothing but the robot moves."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import cv2
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from dspdh_ros.errors import DspdhError
from dspdh_ros.files import whole
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.camera import Camera

FORMAT = 1
_FEWEST = 4
"""Frames in which a pixel must be clear of the robot."""
_FAR = np.float32(1000)


@dataclass(frozen=True)
class FixedScene:
    """Valid for one camera in one place."""

    camera: Camera
    depth: Array
    """Metres before which each pixel shows something new; very far if it is empty.

    Negative where the robot always hid the scene: what lies before that depth is new, and the rest is not known.
    """
    base: Array
    """Where the robot's base was, in the optical frame."""

    @classmethod
    def load(cls, path: str | Path) -> "FixedScene":
        """Read a file that `save` wrote."""
        try:
            with safe_open(Path(path).expanduser(), "np") as file:
                header = file.metadata()
                if int(header["format"]) > FORMAT:
                    raise DspdhError(f"the scene {path} is from a newer release: upgrade dspdh_ros")
                return cls(Camera(**json.loads(header["camera"])), file.get_tensor("depth"), file.get_tensor("base"))
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise DspdhError(f"cannot read the scene {path} ({error}): learn it again") from error

    def save(self, path: str | Path) -> None:
        """Write a safetensors file."""
        header = {"format": str(FORMAT), "camera": json.dumps(asdict(self.camera))}
        with whole(Path(path).expanduser()) as draft:
            draft.write_bytes(save({"depth": self.depth, "base": self.base}, header))


class SceneLearner:
    """Gathers frames in which nobody is near."""

    def __init__(self) -> None:
        self._camera: Camera | None = None
        self._bases: list[Array] = []

    def add(self, depth: Array, mask: Array, camera: Camera, base: Array) -> None:
        """One frame in metres, with the robot's pixels."""
        if camera != self._camera:
            self._camera, self._bases, self._last = camera, [], np.zeros_like(depth)
            self._nearest, self._front = np.full((2, *depth.shape), _FAR)
            self._views, self._pairs, self._change = np.zeros((3, *depth.shape), np.float32)
        # Readings beside the robot are partly the robot, and blanks further out may be its shadow.
        halo, shadow = (_grown(mask, angle * camera.fx) > 0 for angle in (0.012, 0.05))
        clear = ~np.where(depth > 0, halo, shadow)
        readings = depth * clear
        np.minimum(self._nearest, np.where(readings > 0, readings, _FAR), out=self._nearest)
        np.minimum(self._front, np.where(depth > 0, depth, _FAR), out=self._front)
        paired = (readings > 0) & (self._last > 0)
        self._views += clear
        self._pairs += paired
        self._change += np.minimum(abs(readings - self._last), 0.05 * readings) * paired
        self._last = readings
        self._bases.append(base)

    def result(self) -> FixedScene:
        """The scene, brought forward by its noise."""
        if self._camera is None or len(self._bases) < 2 * _FEWEST:
            raise DspdhError(
                f"the scene was not learnt: the whole robot was seen in {len(self._bases)} frames, "
                f"and {2 * _FEWEST} are needed"
            )
        noise = cv2.blur(self._change, (9, 9)) / np.maximum(cv2.blur(self._pairs, (9, 9)), 0.01)
        depth = -_grown(3 * noise - self._nearest, max(0.004 * self._camera.fx, 1))  # edges jitter
        front = -_grown(-self._front, 0.05 * self._camera.fx) - 0.06
        return FixedScene(
            self._camera, np.where(self._views >= _FEWEST, depth, -front.clip(0)), np.median(self._bases, axis=0)
        )


def _grown(image: Array, pixels: float) -> Array:
    return cv2.dilate(image, np.ones((2 * round(pixels) + 1,) * 2, np.uint8))
