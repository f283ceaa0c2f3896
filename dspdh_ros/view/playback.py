"""The controls that play, pause and scrub a recording."""

from collections.abc import Callable
from typing import Any

from dspdh_ros.view.snapshots import History, Snapshot


class Playback:
    """Plays a history at its recorded speed while that still grows, and in a loop once it is `complete`."""

    def __init__(self, gui: Any, changed: Callable[[], None]) -> None:
        self.history, self.complete = History(), False
        self._seconds, self._changed = 0.0, changed
        self._wanted: int | None = None
        """The image that the user has asked for, until it is shown."""
        self._playing = gui.add_checkbox("Play", True)
        self._slider = gui.add_slider("Image", 0, 1, 1, 0)
        self._playing.on_update(lambda _: changed())
        self._slider.on_update(self._scrubbed)

    @property
    def playing(self) -> bool:
        """False while it is paused."""
        return bool(self._playing.value)

    async def _scrubbed(self, event: Any) -> None:
        """viser calls a coroutine at once, before `advance` can move the slider again."""
        if event.client:
            self._wanted, self._playing.value = self._slider.value, False
            self._changed()

    def advance(self, seconds: float) -> Snapshot | None:
        """What to show now, that many seconds after the last call."""
        history = self.history
        if not history.kept:
            return None
        last = history.kept[-1]
        self._slider.max, self._slider.step = max(last.number, 1), history.stride
        if self.playing:
            ended = self.complete and self._seconds >= last.seconds
            self._seconds = 0.0 if ended else min(self._seconds + seconds, last.seconds)
            self._wanted = None
        snapshot = history.at("seconds", self._seconds) if self._wanted is None else history.at("number", self._wanted)
        if self.playing:
            self._slider.value = snapshot.number
        else:
            self._seconds = snapshot.seconds
        return snapshot
