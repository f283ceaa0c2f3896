"""Pictures to a film, through PyAV: OpenCV's writer does not report a write that fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av

from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import Array

_CODECS = {".mp4": ("mpeg4", "yuv420p"), ".avi": ("mjpeg", "yuvj420p")}
_QUANTISER = {"qmin": "3", "qmax": "3"}
"""A constant quality, whatever the size and rate."""


class Video:
    """The first picture sets the size; later ones are scaled to it."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in _CODECS:
            raise DspdhError(f"a video's name must end in {' or '.join(_CODECS)}, not {path.name}")
        self._path, self._file = path, av.open(str(path), "w")
        self._stream: Any = None
        self._first: tuple[Array, float] | None = None

    def write(self, picture: Array, seconds: float) -> None:
        """Add an RGB picture. The gap between the first two stamps sets the rate."""
        if self._first is None:
            self._first = picture, seconds
            return
        with self._write_errors():
            if self._stream is None:
                gap = seconds - self._first[1]
                self._start(self._first[0], 30 if gap < 0.004 else max(round(1 / gap), 2))
            self._add(picture)

    def _start(self, picture: Array, fps: int) -> None:
        (height, width), (codec, pixels) = picture.shape[:2], _CODECS[self._path.suffix.lower()]
        self._stream = self._file.add_stream(
            codec, fps, _QUANTISER, width=width + width % 2, height=height + height % 2, pix_fmt=pixels
        )
        self._add(picture)

    def _add(self, picture: Array) -> None:
        self._file.mux(self._stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))

    def close(self) -> None:
        """Finish the file."""
        with self._write_errors(), self._file:
            if self._first:
                if self._stream is None:
                    self._start(self._first[0], 2)
                self._file.mux(self._stream.encode(None))

    @contextmanager
    def _write_errors(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise DspdhError(f"cannot write the video {self._path.name}: {error.strerror}") from error
