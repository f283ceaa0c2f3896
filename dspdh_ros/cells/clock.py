"""One timeline for the stamps of cameras that are not synchronised."""

import math

from dspdh_ros.errors import FrameError
from dspdh_ros.sensing.frames import NOMINAL_GAP

MAX_GAP = 1.0
"""Seconds between stamps past which two images are unrelated."""
_JITTER = 0.02
"""Seconds by which one camera's stamps may go back without a restart."""
_ALONE = 0.5
"""Seconds for which a camera on another clock must be the only one that sends, before the timeline follows it."""


class Clock:
    """Counts seconds from the first image of a continuous stream. A gap or a jump in the stamps restarts it."""

    def __init__(self) -> None:
        self._stamps: dict[int, float] = {}
        self._refused: dict[int, float] = {}
        """The first stamp of each camera that has been refused since an image was last accepted."""
        self._start = 0.0
        self._times: dict[int, float] = {}
        """The time of each camera's latest image."""
        self._ahead = 0.0
        """Seconds by which the latest image is later than its stamp. Some drivers give every image the same one."""
        self.now = 0.0
        """The time of the newest image."""

    @property
    def newest(self) -> float | None:
        """The stamp of the newest image."""
        return max(self._stamps.values(), default=None)

    def time(self, stamp: float) -> float:
        """Convert a stamp to a time on this clock."""
        return stamp - self._start + self._ahead

    def tick(self, camera: int, stamp: float | None) -> tuple[float, bool]:
        """An image's time, and whether it continues the images before it.

        Raises `FrameError` if its stamp is far from those of other cameras that are still sending.
        """
        if stamp is not None and not math.isfinite(stamp):
            raise FrameError("stamp", f"the stamp must be a number of seconds, not {stamp}")
        last, newest = self._stamps.get(camera), self.newest
        if stamp is None or newest is None:
            return self._restart(camera, stamp)
        if not abs(stamp - newest) <= MAX_GAP:
            self._refuse_unless_all_have_jumped(camera, stamp, newest)
            return self._restart(camera, stamp)
        if last is not None and stamp < last - _JITTER:
            return self._restart(camera, stamp)
        time = max(self._times[camera] + NOMINAL_GAP, self.now) if stamp == last else stamp - self._start
        if time < self._times.get(camera, time) - MAX_GAP:  # The stamps had stuck for long, and now go on.
            return self._restart(camera, stamp)
        self._ahead = time - (stamp - self._start)
        self._refused.clear()
        self._stamps[camera], self._times[camera] = stamp, time
        self.now = max(self.now, time)
        return time, True

    def _refuse_unless_all_have_jumped(self, camera: int, stamp: float, newest: float) -> None:
        """Raise `FrameError` if only this camera has jumped. A jump of the first camera is taken as a pause of all."""
        sending = {other for other, own in self._stamps.items() if own >= newest - MAX_GAP}
        alone = abs(stamp - self._refused.setdefault(camera, stamp)) > _ALONE
        if alone or sending <= self._refused.keys() or (camera == 0 and camera in sending):
            return
        raise FrameError(
            "other_clock",
            f"this camera's stamps are {abs(newest - stamp):.1f} s {'behind' if stamp < newest else 'ahead of'} the "
            "other cameras': synchronise their clocks, or give it a time_offset in the cell file",
        )

    def _restart(self, camera: int, stamp: float | None) -> tuple[float, bool]:
        self._stamps = {} if stamp is None else {camera: stamp}
        self._refused, self._times, self._ahead = {}, {camera: 0.0}, 0.0
        self._start = stamp or 0.0
        self.now = 0.0
        return 0.0, False
