"""Pictures to a film."""

from pathlib import Path
from typing import Any

import cv2

from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import Array

_CODECS = {".mp4": "mp4v", ".avi": "MJPG"}


class Video:
    """The first picture sets the size; later ones are scaled to it."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in _CODECS:
            raise DspdhError(f"a video's name must end in {' or '.join(_CODECS)}, not {path.name}")
        self._path = path
        self._writer: Any = None
        self._first: tuple[Array, float] | None = None

    def write(self, picture: Array, seconds: float) -> None:
        """Add an RGB picture. The gap between the first two stamps sets the rate."""
        if self._first is None:
            self._first = picture, seconds
            return
        if self._writer is None:
            gap = seconds - self._first[1]
            self._open(30.0 if gap < 0.004 else max(round(1 / gap), 2.0))
        self._add(picture)

    def _open(self, fps: float) -> None:
        assert self._first
        height, width = self._first[0].shape[:2]
        self._size = width + width % 2, height + height % 2
        self._writer = cv2.VideoWriter(
            str(self._path), cv2.VideoWriter.fourcc(*_CODECS[self._path.suffix.lower()]), fps, self._size
        )
        if not self._writer.isOpened():
            raise DspdhError(f"OpenCV cannot write {self._path.name}")
        self._add(self._first[0])

    def _add(self, picture: Array) -> None:
        self._writer.write(cv2.cvtColor(cv2.resize(picture, self._size), cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        """Finish the file."""
        if self._first and self._writer is None:
            self._open(2.0)
        if self._writer:
            self._writer.release()
