"""The link between the pipeline, which must never wait, and the thread that keeps the page up to date."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from typing import Any

from dspdh_ros.cell import Cell
from dspdh_ros.errors import DspdhError
from dspdh_ros.pipeline import Outcome, Pipeline
from dspdh_ros.reasons import Reason
from dspdh_ros.settings import ViewSettings
from dspdh_ros.view import panel
from dspdh_ros.view.playback import Playback
from dspdh_ros.view.scene import LAYERS, Scene
from dspdh_ros.view.snapshots import Snapshot, take_snapshot

_log = logging.getLogger(__name__)
_PERIOD, _MOST_LOAD = 0.05, 0.15
"""The least seconds between two updates of the page, and the share of one core that they may take."""
_PULSE = 1.0
"""The most seconds between two messages to the page, which takes a longer silence for a lost connection."""


class Viewer:
    """Serves the page at `url`. A `live` one shows the latest image; another keeps the recording to play and scrub."""

    def __init__(self, settings: ViewSettings, cell: Cell, live: bool) -> None:
        if not find_spec("viser"):
            raise DspdhError("the 3D view needs viser: install dspdh_ros[view]")
        from dspdh_ros.view.server import Server

        self._cell = cell
        self._pipeline: Pipeline | None = None
        self._latest: Snapshot | None = None
        self._silence = ""
        """Why no images arrive, if that is known."""
        self._wake, self._added, self._closed = threading.Event(), threading.Event(), threading.Event()
        self.server = Server(settings.view_host, settings.view_port)
        self.url, gui = self.server.url, self.server.gui
        self._scene, self.playback = Scene(self.server, cell), None if live else Playback(gui, self._wake.set)
        with gui.add_folder("Show", expand_by_default=False):
            for name, layer in self._scene.layers.items():
                box = gui.add_checkbox(LAYERS[name], layer.visible)
                box.on_update(partial(_toggle, layer))
        self._status, self._joints = gui.add_html(panel.notice(self._notice)), list[Any]()
        for name, robot in zip(cell.robot_names, cell.robots, strict=True):
            with gui.add_folder(f"Joints of {name or robot.name}", expand_by_default=len(cell.robots) == 1):
                self._joints.append(gui.add_html(""))
        self._pulse = gui.add_html("", visible=False)
        self._scene.show(None)
        self.server.on_client_connect(lambda _: self._wake.set())
        self.server.on_client_disconnect(lambda _: self._wake.set())
        self._thread = threading.Thread(target=self._serve, name="view", daemon=True)
        self._thread.start()

    @property
    def watched(self) -> bool:
        """Whether a browser has the page open."""
        return bool(self.server.get_clients())

    @property
    def _notice(self) -> list[str]:
        """What the page says while it has no snapshot."""
        if not self._pipeline:
            return ["The node is not active, so it takes no images."]
        models, cause = ", ".join(dict.fromkeys(robot.name for robot in self._cell.robots)), self._silence
        return ["Waiting for images.", *([cause, Reason.NO_IMAGES.about(models)] if cause else [])]

    def follow(self, pipeline: Pipeline | None) -> None:
        """Expect this pipeline's outcomes from now on, or none because the node is not active."""
        self._pipeline = pipeline
        self.silence("")

    def silence(self, cause: str) -> None:
        """Say why no camera sends images, in place of whatever the last image showed."""
        self._silence, self._latest = cause, None
        if self.watched:
            self._wake.set()

    def add(self, outcome: Outcome) -> None:
        """Take in an image, on the pipeline's thread. If the page is slower than the images, it skips some."""
        if not self._pipeline:
            return
        self._latest = snapshot = take_snapshot(self._pipeline, outcome, self._latest)
        self._silence = ""
        if self.playback:
            self.playback.history.add(snapshot)
        if self.watched:
            self._added.set()
            self._wake.set()

    def serve_until_interrupted(self) -> None:
        """At the end of a recording: keep it on the page until Ctrl-C."""
        assert self.playback
        self.playback.complete, stride = True, self.playback.history.stride
        thinned = f" It keeps one image in {stride}, to bound its memory." * (stride > 1)
        with suppress(KeyboardInterrupt):
            _log.info("The view stays at %s until you press Ctrl-C.%s", self.url, thinned)
            self._closed.wait()

    def _serve(self) -> None:
        try:
            self._keep_up()
        finally:  # after a failure too, since a page that is no longer updated must not look connected
            self.server.stop()

    def _keep_up(self) -> None:
        shown: Snapshot | None = None
        said, period = self._notice, _PERIOD
        while not self._closed.is_set():
            self._wake.wait(_PULSE)
            self._wake.clear()
            began, used, watched = time.monotonic(), time.thread_time(), self.watched
            if self.playback:
                snapshot = self.playback.advance(period if watched else 0.0)
            else:
                if not watched:  # the next visitor must not be shown an old image as the present
                    self._latest, self._silence = None, ""
                snapshot = self._latest
            notice = self._notice
            if snapshot is not shown or notice != said:
                self.show(snapshot)
                shown, said = snapshot, notice
            self._pulse.content = str(began // _PULSE)
            if watched and self.playback and self.playback.playing:
                self._wake.set()
            period = max(_PERIOD, (time.thread_time() - used) / _MOST_LOAD)
            self._closed.wait(began + period - time.monotonic())
            if not self.playback:  # draw just after an image, when the node is idle
                self._added.clear()
                self._added.wait(_PERIOD)

    def show(self, snapshot: Snapshot | None) -> None:
        """Put a snapshot on the page."""
        with self.server.atomic():
            self._scene.show(snapshot)
            numbered = self.playback is not None
            self._status.content = (
                panel.status(self._cell, snapshot, numbered) if snapshot else panel.notice(self._notice)
            )
            for index, (table, robot) in enumerate(zip(self._joints, self._cell.robots, strict=True)):
                table.content = panel.joints(robot, snapshot.poses[index] if snapshot else None)

    def close(self) -> None:
        """Stop serving."""
        self._closed.set()
        self._wake.set()
        self._thread.join()


def _toggle(layer: Any, event: Any) -> None:
    layer.visible = event.target.value


@contextmanager
def open_view(settings: ViewSettings, pipeline: Pipeline) -> Iterator[Viewer | None]:
    """The viewer of a recording, if the settings ask for one. If the block ends well, it then serves until Ctrl-C."""
    if not settings.view:
        yield None
        return
    viewer = Viewer(settings, pipeline.cell, live=False)
    try:
        viewer.follow(pipeline)
        _log.info("The 3D view is at %s", viewer.url)
        yield viewer
        viewer.serve_until_interrupted()
    finally:
        viewer.close()
