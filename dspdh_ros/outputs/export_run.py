"""One pass over a recording, into the files of `dspdh run`."""

import logging
import math
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from dspdh_ros.atomic import atomic_path
from dspdh_ros.outputs import overlay
from dspdh_ros.outputs.bag_writer import BagWriter
from dspdh_ros.outputs.messages import CLEARANCE, SELF_FILTER, TOPICS, Outputs
from dspdh_ros.outputs.summary import Summary
from dspdh_ros.outputs.table import Table
from dspdh_ros.outputs.video import Video
from dspdh_ros.pipeline import Outcome, Pipeline
from dspdh_ros.recordings.cell_recording import CellRecording
from dspdh_ros.recordings.replay import Replay
from dspdh_ros.safety.clearance import Clearance
from dspdh_ros.safety.monitor import Monitor
from dspdh_ros.sensing.frames import elapsed

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunOutputs:
    """The command's options of the same names."""

    csv: Path | None
    video: Path | None
    bag: Path | None
    self_filter: bool
    learn_scene: float | None
    save_scene: Path | None
    check_encoders: bool


class _Learning:
    """Learns the fixed scene from the first seconds of the first camera."""

    def __init__(self, monitor: Monitor, seconds: float) -> None:
        self._monitor, self._left = monitor, seconds
        self._stamp: float | None = None

    def add(self, outcome: Outcome) -> None:
        if self._left > 0 and outcome.look:
            self._monitor.learn(outcome.look)
            if outcome.camera == 0:
                stamp = outcome.frame.origin.seconds
                left = self._left - elapsed(self._stamp, stamp)
                self._stamp = stamp
                if left <= 0:
                    self.finish()
                self._left = left

    def finish(self) -> None:
        """End the learning, unless it has ended already or was never asked for."""
        if self._left > 0:
            self._monitor.finish_learning()
            _log.info("%s", self._monitor.summary)


def _bag_topics(self_filter: bool, clearance: bool) -> list[str]:
    """The kinds of topic that go into the bag. Those that are large and only for display never do."""
    unwanted = ["~/overlay", "~/surface", "~/scene"]
    if not self_filter:
        unwanted += SELF_FILTER
    if not clearance:
        unwanted += CLEARANCE
    return [kind for kind in TOPICS if kind not in unwanted]


def export_run(
    recording: CellRecording, pipeline: Pipeline, asked: RunOutputs, watch: Callable[[Outcome], None] | None = None
) -> Summary:
    """Write the outputs, each whole or not at all. `watch` is also given every outcome."""
    cell, monitor = pipeline.cell, pipeline.monitor
    measuring = bool(asked.learn_scene or monitor.scene)
    learning = _Learning(monitor, asked.learn_scene or 0.0)
    replay = Replay(recording, pipeline, check_encoders=asked.check_encoders)
    summary = Summary(cell)
    with ExitStack() as stack:
        table = video = bag = None
        if asked.csv:
            file = stack.enter_context(
                stack.enter_context(atomic_path(asked.csv)).open("w", newline="", encoding="utf-8")
            )
            table = Table(file, cell, measuring)
        if asked.video:
            video = stack.enter_context(closing(Video(stack.enter_context(atomic_path(asked.video)))))
            mosaic = overlay.Mosaic(cell)
        if asked.bag:
            bag = stack.enter_context(BagWriter(stack.enter_context(atomic_path(asked.bag))))
            outputs = Outputs(bag.builder, pipeline, "dspdh/", _bag_topics(asked.self_filter, measuring))
        for outcome, _ in tqdm(replay, total=recording.count, unit="frame", disable=None):
            origin, look = outcome.frame.origin, outcome.look
            learning.add(outcome)
            clearances = None
            if measuring:
                clearances = look.clearances if look else [Clearance(math.nan)] * len(cell.robots)
            summary.add(outcome, clearances)
            if watch:
                watch(outcome)
            if table:
                table.write(outcome, clearances)
            if video and (picture := mosaic.add(outcome, clearances)) is not None:
                video.write(picture, origin.seconds)
            if bag:
                for topic, message in outputs.messages(outcome):
                    bag.write(topic.replace("~", "/dspdh"), max(origin.nanoseconds, 0), message)
        learning.finish()
    if asked.save_scene and monitor.scene:
        monitor.scene.save(asked.save_scene)
    replay.require_inputs()
    return summary
