"""One timeline for the stamps of cameras that are not synchronised."""

from dspdh_ros.errors import FrameError
from dspdh_ros.sensing.frames import NOMINAL_GAP

MAX_GAP = 1.0
"""Seconds between stamps past which two images are unrelated."""


class Clock:
    """Counts seconds from the first image of a run of related ones."""

    def __init__(self) -> None:
        self._stamps: dict[int, float] = {}
        self._start = 0.0
        self.now = 0.0
        """The time of the newest image."""

    @property
    def newest(self) -> float | None:
        """The stamp of the newest image."""
        return max(self._stamps.values(), default=None)

    def time(self, stamp: float) -> float:
        """A stamp on this timeline."""
        return stamp - self._start

    def tick(self, camera: int, stamp: float | None) -> tuple[float, bool]:
        """An image's time, and whether it continues the images before it.

        Raises `FrameError` if it is so far behind the other cameras that it must be on another clock.
        """
        last, newest = self._stamps.get(camera), self.newest
        if stamp is None or newest is None or stamp > newest + MAX_GAP or (last is not None and stamp < last):
            self._stamps, self._start, self.now = {} if stamp is None else {camera: stamp}, stamp or 0.0, 0.0
            return 0.0, False
        if stamp < newest - MAX_GAP:
            self._stamps.pop(camera, None)
            raise FrameError(
                "other_clock",
                f"this camera's stamps are {newest - stamp:.1f} s behind another camera's: synchronise their clocks, "
                "or give it a time_offset in the cell file",
            )
        self._start -= NOMINAL_GAP * (stamp == last)  # some drivers give every image the same stamp
        self._stamps[camera], self.now = stamp, max(self.now, self.time(stamp))
        return self.time(stamp), True
