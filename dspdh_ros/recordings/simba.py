"""The SimBa and SimBa++ data sets, laid out as the authors' loaders (aimagelab/rpe_spdh) read them."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from dspdh_ros.errors import RecordingError
from dspdh_ros.geometry import Array, apply, rigid
from dspdh_ros.recordings.images import read_frame
from dspdh_ros.recordings.recording import Item, Recording, Truth
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.frames import Origin

PARAMETERS = "camera_params.json"
_PERMUTED = np.array([[0, 1, 0], [0, 0, 1], [-1, 0, 0]])
"""A stored (x, y, z) becomes (y, z, -x), which has y up."""


@dataclass(frozen=True)
class Sample:
    """One depth file."""

    file: Path
    nanoseconds: int
    locate: Callable[[Sequence[str]], Array]
    """Gives the named links' positions in the authors' camera frame; NaN for those that the set lacks."""


class Simba(Recording):
    """A synthetic folder's split, or all of a real folder."""

    def __init__(self, path: Path, split: str = "test") -> None:
        self.path = path
        try:
            self._parameters = json.loads((path / PARAMETERS).read_bytes())
            rgb = self._parameters["rgb"]
            self._shift = float(self._parameters["tx_depth_to_rgb"])
            self.synthetic = (path / "splits").is_dir()
            centre = (960, 540) if self.synthetic else (rgb["cx"], rgb["cy"])
            self.camera = Camera(1920, 1080, rgb["fx"], rgb["fy"], *centre)
            self.samples = list(self._synthetic(split) if self.synthetic else self._real())
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise RecordingError(f"{path} is not laid out as a SimBa folder: {error!r}") from error
        self.count = len(self.samples)
        self.continuous = not self.synthetic
        if not self.count:
            raise RecordingError(f"{path} has no {split + ' ' if self.synthetic else ''}frames")

    def items(self, robot: Robot | None = None) -> Iterator[Item]:
        return (self.item(sample, robot) for sample in self.samples)

    def item(self, sample: Sample, robot: Robot | None) -> Item:
        """One frame. Its truth has every keypoint, helpers included, that lies on a link's origin."""
        frame = read_frame(sample.file, Origin(sample.nanoseconds), self.camera)
        if robot is None:
            return Item(frame)
        try:
            points = sample.locate([k.link if not any(k.offset) else "" for k in robot.keypoints])
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise RecordingError(f"cannot read the joints of {sample.file}: {error!r}") from error
        points = (points + (self._shift, 0, 0)) * (1, -1, 1)
        return Item(frame, Truth(points, np.full(len(robot.kinematics.variables), np.nan), np.full((4, 4), np.nan)))

    def _synthetic(self, split: str) -> Iterator[Sample]:
        count = 0
        for listing in sorted(self.path.glob(f"splits/{split}_rgb_run_*.txt")):
            joints = self.path / f"joints_run_{listing.stem.rpartition('_')[2]}"
            for line in filter(None, map(str.strip, listing.read_text("utf-8-sig").splitlines())):
                # The lists hold paths on the authors' machine, so only their ends are of use.
                *above, camera, sequence, part, name = (
                    line.replace("\\", "/").replace("rgb", "depth16_registered").split("/")
                )
                top = max(index for index, folder in enumerate(above) if "depth16_registered" in folder)
                if (self.path / above[top - 1]).is_dir() and not (self.path / above[top]).is_dir():
                    top -= 1
                stem = Path(name).stem
                file = self.path.joinpath(
                    *above[top:], camera, sequence, part, f"{stem.replace('color', 'depth')}_16bit.png"
                )
                labels = joints / sequence / part / f"{stem.replace('_color', '')}.json"
                yield Sample(file, count * 10**9, partial(_synthetic_joints, labels, camera))
                count += 1

    def _real(self) -> Iterator[Sample]:
        for folder in sorted(self.path.glob("*/*/*/kinect/DEPTH16_REGISTERED")):
            camera_from_base = _real_camera(self._parameters[folder.parts[-5]])
            stamps = {file: int(file.stem.split("_")[0]) for file in folder.glob("*.png")}
            for file in sorted(stamps, key=stamps.__getitem__):
                # Stamps count from 1970 in an unstated unit; as nanoseconds they have 19 digits.
                nanoseconds = stamps[file] * 10 ** max(19 - len(str(stamps[file])), 0)
                yield Sample(
                    file, nanoseconds, partial(_real_joints, folder.parents[1], camera_from_base, stamps[file])
                )


def _synthetic_joints(file: Path, camera: str, links: Sequence[str]) -> Array:
    stored = json.loads(file.read_bytes())["joints"][camera]
    rows = [[stored[link][f"translation.{axis}"] if link in stored else np.nan for axis in "xyz"] for link in links]
    return np.asarray(np.array(rows, float) @ _PERMUTED.T)


def _real_camera(entry: dict[str, Any]) -> Array:
    x, y, z = entry["tr_camera_to_base"]
    pan, tilt = -np.arctan2(x, abs(z)), np.radians(entry["tilt_angle"])
    return np.linalg.inv(rigid((0, pan, 0), (x + entry["offset"], y, z)) @ rigid((tilt, 0, 0)))


@lru_cache(maxsize=1)
def _tracks(sequence: Path) -> dict[str, Array]:
    files = sequence.glob("joints/*.txt")
    return {file.stem[:-5]: np.loadtxt(file, delimiter=",", usecols=range(4), ndmin=2) for file in files}


def _real_joints(sequence: Path, camera_from_base: Array, stamp: int, links: Sequence[str]) -> Array:
    nearest = {link: track[abs(track[:, 0] - stamp).argmin(), 1:] for link, track in _tracks(sequence).items()}
    points = np.array([nearest.get(link, np.full(3, 0.0 if link == "base" else np.nan)) for link in links])
    return apply(camera_from_base, points @ _PERMUTED.T)
