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
_FAR = np.float32(1000)


@dataclass(frozen=True)
class FixedScene:
    """Valid for one camera in one place."""

    camera: Camera
    depth: Array
    """The nearest that each pixel's fixed surface was read, in metres; very far where there is none."""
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
            self._camera, self._bases = camera, []
            self._nearest, self._hidden = np.full((2, *depth.shape), _FAR), np.zeros(depth.shape, bool)
        halo = 2 * round(0.012 * camera.fx) + 1  # readings beside the robot are partly the robot
        robot = cv2.dilate(mask, np.ones((halo, halo), np.uint8)) > 0
        readings = np.where((depth > 0) & ~robot, depth, _FAR)
        first, second = self._nearest
        np.minimum(second, np.maximum(first, readings), out=second)
        np.minimum(first, readings, out=first)
        self._hidden |= robot
        self._bases.append(base)

    def result(self) -> FixedScene:
        """The scene; what the robot always hid is continued from both sides of it."""
        if self._camera is None or len(self._bases) < 5:
            raise DspdhError(
                f"the scene was not learnt: the whole robot was seen in {len(self._bases)} frames, and 5 are needed"
            )
        first, second = self._nearest
        depth = np.where(second < _FAR, second, first)  # a single stray reading is no surface
        across, smooth = _continued(depth, self._hidden)
        down = _continued(depth.T, self._hidden.T)[0].T
        depth = np.where(smooth, across, np.minimum(across, down))
        side = 2 * max(round(0.004 * self._camera.fx), 1) + 1  # edges jitter
        return FixedScene(
            self._camera, cv2.erode(depth, np.ones((side, side), np.uint8)), np.median(self._bases, axis=0)
        )


def _continued(depth: Array, hidden: Array) -> tuple[Array, Array]:
    """Fill the gaps in each row that the robot made: along a plane if both ends lie on one, else at the nearer."""
    filled, smooth = depth.copy(), np.ones(depth.shape, bool)
    for row in np.flatnonzero((hidden & (depth == _FAR)).any(1)):
        line = np.concatenate([[_FAR], depth[row], [_FAR]])
        for start, end in np.flatnonzero(np.diff(np.pad(depth[row] == _FAR, 1))).reshape(-1, 2):
            if hidden[row, start:end].any():
                a, b = line[start], line[end + 1]
                smooth[row, start:end] = flat = abs(a - b) < 0.1 * min(a, b)
                filled[row, start:end] = 1 / np.linspace(1 / a, 1 / b, end - start) if flat else min(a, b)
    return filled, smooth
