"""The controls that play, pause and scrub a recording."""

import threading
from collections.abc import Callable
from typing import Any

from dspdh_ros.view.snapshots import History, Snapshot

_HOLD = 1.0
"""Seconds for which the last image stays before the loop starts again."""


class Playback:
    """Plays a history at its recorded speed while that still grows, and in a loop once it is `complete`.

    The controls' callbacks are coroutines, because viser calls those at once and in order.
    """

    def __init__(self, gui: Any, changed: Callable[[], None]) -> None:
        self.history, self.complete = History(), False
        self._changed, self._lock = changed, threading.Lock()
        self._seconds = self._held = 0.0
        self._wanted: int | None = None
        """The image that the user has asked for, until play goes on."""
        self._playing = gui.add_checkbox("Play", True)
        self._slider = gui.add_slider("Image", 0, 1, 1, 0)
        self._typed = gui.add_text("Go to image", "")
        self._playing.on_update(self._on_play)
        self._slider.on_update(self._on_drag)
        self._typed.on_update(self._on_type)

    @property
    def playing(self) -> bool:
        """False while it is paused."""
        return bool(self._playing.value)

    async def _on_play(self, event: Any) -> None:
        if event.client and self.playing:
            self._typed.value = ""
        self._changed()

    async def _on_drag(self, event: Any) -> None:
        if event.client:
            self._go_to(self._slider.value)
            self._typed.value = ""

    async def _on_type(self, event: Any) -> None:
        text = self._typed.value.strip()
        if event.client and text.isdecimal():
            number = int(min(float(text), self._slider.max))
            self._go_to(number)
            self._slider.value = number

    def _go_to(self, number: int) -> None:
        with self._lock:
            self._wanted, self._playing.value = number, False
        self._changed()

    def advance(self, seconds: float) -> Snapshot | None:
        """What to show now, that many seconds after the last call."""
        history, last = self.history, self.history.last
        if last is None:
            return None
        self._slider.max = max(last.number, 1)
        with self._lock:
            if self.playing:
                self._wanted = None
                self._held = self._held + seconds if self.complete and self._seconds >= last.seconds else 0.0
                self._seconds = 0.0 if self._held > _HOLD else min(self._seconds + seconds, last.seconds)
            if self._wanted is None:
                snapshot = history.at("seconds", self._seconds)
                self._slider.value = snapshot.number
            else:
                snapshot = history.at("number", self._wanted)
                self._seconds = snapshot.seconds
        return snapshot
