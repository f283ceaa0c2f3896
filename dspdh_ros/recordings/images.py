"""Depth images in files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dspdh_ros.errors import FrameError, RecordingError
from dspdh_ros.recordings.bag import in_order
from dspdh_ros.recordings.recording import Item, ReadOptions, Recording
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.decoding import decode_file
from dspdh_ros.sensing.depth import MILLIMETRE
from dspdh_ros.sensing.frames import BadFrame, Frame, Origin

_SUFFIXES = (".png", ".tif", ".tiff", ".npy", ".jpg", ".jpeg")


def image_files(path: Path) -> list[Path]:
    """The image that a path names, or those in its folder, without hidden files."""
    files = path.iterdir() if path.is_dir() else [path]
    return in_order([file for file in files if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".")])


def read_frame(file: Path, origin: Origin, camera: Camera, unit: float = MILLIMETRE) -> Frame | BadFrame:
    """A 16-bit PNG, a TIFF or a NumPy array. Integers count `unit` metres each."""
    try:
        if file.suffix.lower() == ".npy":
            return Frame.of(origin, np.asarray(np.load(file, mmap_mode="r")), camera, unit)
        return Frame.of(origin, decode_file(memoryview(file.read_bytes())), camera, unit)
    except (FrameError, OSError, ValueError, EOFError) as error:
        return BadFrame(origin, FrameError(getattr(error, "kind", "truncated"), f"{file}: {error}"))


class ImageRecording(Recording):
    """Image files as a recording. An image's stamp is its index, divided by `fps` if that is given."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        if options.camera is None:
            raise RecordingError(f"image files hold no intrinsics: give the calibration of {path} with --camera FILE")
        self.path, self.options = path, options
        self._files = image_files(path)
        self._fps = options.fps or 1.0
        self.count = len(self._files)
        self.continuous = options.fps is not None
        self._camera = Camera.from_file(options.camera, options.stream.rectified == "true")

    def items(self, robot: Robot | None = None) -> Iterator[Item]:
        for index, file in enumerate(self._files):
            origin = Origin(round(index / self._fps * 1e9))
            yield Item(read_frame(file, origin, self._camera, self.options.stream.depth_unit))
