"""Where a frame's time goes."""

from time import perf_counter


class Stopwatch:
    """Seconds per stage of the latest frame."""

    def __init__(self) -> None:
        self.start()

    def start(self) -> None:
        """Begin a frame."""
        self.laps: dict[str, float] = {}
        self._last = perf_counter()

    def lap(self, stage: str) -> None:
        """Book the time since the last call on `stage`."""
        last, self._last = self._last, perf_counter()
        self.laps[stage] = self.laps.get(stage, 0.0) + self._last - last
