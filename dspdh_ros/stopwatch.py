"""Timing the stages of a frame."""

from time import perf_counter


class Stopwatch:
    """Records in `laps` the seconds that each stage of the latest frame took."""

    def __init__(self) -> None:
        self.start()

    def start(self) -> None:
        """Begin a frame."""
        self.laps: dict[str, float] = {}
        self._last = perf_counter()

    def lap(self, stage: str) -> None:
        """Add the time since the previous call to `stage`."""
        now = perf_counter()
        self.laps[stage] = self.laps.get(stage, 0.0) + now - self._last
        self._last = now
