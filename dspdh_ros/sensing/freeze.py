"""Noticing a driver that repeats one image."""

import zlib
from collections import deque

import numpy as np

from dspdh_ros.geometry import Array
from dspdh_ros.sensing.depth import metres

_SECONDS = 0.19
"""How long an image may be repeated. Some drivers fill a gap in a slow sensor's stream with copies."""
_REPEATS = 4
"""The same, counted in images, for those whose stamps do not advance."""
_BUFFERS = 2
"""A driver whose sensor has stopped may send the images in its two buffers in turn."""
_SAMPLES_ACROSS = 32
_NOISY_SHARE = 0.15
"""A real sensor has noise in most pixels. Without noise, only edges and moving things look like it."""


class FreezeCheck:
    """Is given every image of one camera, and says whether the stream is frozen.

    A real sensor never gives the same image twice, but a noise-free simulator does whenever nothing moves. So with
    new stamps, a repeated image is a fault only if the camera has shown noise, in time or across the image.
    """

    def __init__(self) -> None:
        self.age = 0.0
        """Seconds by which the latest image is older than its stamp says, because it is a repeat."""
        self._samples: deque[Array] = deque(maxlen=3)
        """A sparse grid of pixels from each of the latest images that differed."""
        self._checksums: deque[int | None] = deque(maxlen=_BUFFERS)
        """Of the latest of those images. One is worked out only when the image's samples have come again."""
        self._stamp: float | None = None
        self._noisy, self._unstamped = False, 0

    def update(self, depth: Array, stamp: float | None) -> bool:
        """Take the next image (uint16 or float32) and its stamp in seconds. True while the stream is frozen."""
        step = max(depth.shape[1] // _SAMPLES_ACROSS, 1)
        sample, before, self._stamp = depth[step // 2 :: step, step // 2 :: step].copy(), self._stamp, stamp
        latest = range(-1, -1 - len(self._checksums), -1)
        alike = [index for index in latest if sample.tobytes() == self._samples[index].tobytes()]
        checksum = zlib.crc32(np.ascontiguousarray(depth).data) if alike else None
        same = next((index for index in alike if self._checksums[index] in (None, checksum)), None)
        if same is None:
            self._samples.append(sample)
            self._checksums.append(checksum)
            self.age, self._unstamped = 0.0, 0
            return False
        if not (self.age or self._unstamped):
            self._noisy = self._flickered() or _is_rough(depth[::step])
        self._checksums[same] = checksum
        if stamp is None or before is None:
            self._unstamped += self._noisy
        elif stamp > before:
            self.age += (stamp - before) * self._noisy
        else:
            self._unstamped += 1
        return self.age > _SECONDS or self._unstamped >= _REPEATS

    def _flickered(self) -> bool:
        """Whether many readings went up and down again, which motion does not make them do."""
        if len(self._samples) < 3 or len({(sample.shape, sample.dtype) for sample in self._samples}) > 1:
            return False
        first, second, third = (metres(sample) for sample in self._samples)
        read = first * second * third > 0
        return bool((read & ((second - first) * (third - second) < 0)).sum() > _NOISY_SHARE * read.sum())


def _is_rough(rows: Array) -> bool:
    """Whether many readings lie further off the plane through their neighbours than rounding to millimetres allows."""
    z = metres(rows)
    left, middle, right = z[:, :-2], z[:, 1:-1], z[:, 2:]
    read = left * middle * right > 0
    on_plane = 2 * left[read] * right[read] / (left + right)[read]
    return bool((abs(middle[read] - on_plane) > 0.0012).sum() > _NOISY_SHARE * read.sum())
