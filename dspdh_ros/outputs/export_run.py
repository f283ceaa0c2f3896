"""One pass over a recording, into the files of `dspdh run`."""

import logging
import math
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from dspdh_ros.errors import RecordingError
from dspdh_ros.estimator import Estimator
from dspdh_ros.files import whole
from dspdh_ros.outputs import overlay
from dspdh_ros.outputs.bag_writer import BagWriter
from dspdh_ros.outputs.messages import CLEARANCE, SELF_FILTER, TOPICS, Outputs
from dspdh_ros.outputs.table import Table
from dspdh_ros.outputs.video import Video
from dspdh_ros.recordings.recording import Recording
from dspdh_ros.recordings.sources import replay
from dspdh_ros.safety.clearance import Clearance
from dspdh_ros.safety.encoders import EncoderCheck
from dspdh_ros.safety.monitor import Monitor
from dspdh_ros.sensing.frames import Frame, elapsed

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
    tf_pose: bool


def export_run(recording: Recording, estimator: Estimator, monitor: Monitor, asked: RunOutputs) -> str:
    """Write the outputs, each whole or not at all, and return a line that sums the run up."""
    robot, fitted = estimator.robot, not estimator.settings.keypoints_only
    measuring, learning = bool(asked.learn_scene or monitor.scene), asked.learn_scene or 0.0
    topics = {*TOPICS} - {
        "~/overlay",
        "~/surface",
        *SELF_FILTER * (not asked.self_filter),
        *CLEARANCE * (not measuring),
    }
    check, statuses, warned, compared, stamp = EncoderCheck(robot), Counter[str](), dict[str, str](), False, None
    with ExitStack() as stack:
        table = video = bag = None
        if asked.csv:
            file = stack.enter_context(stack.enter_context(whole(asked.csv)).open("w", newline="", encoding="utf-8"))
            table = Table(file, robot, fitted, measuring, asked.check_encoders)
        if asked.video:
            video = stack.enter_context(closing(Video(stack.enter_context(whole(asked.video)))))
        if asked.bag:
            bag = stack.enter_context(BagWriter(stack.enter_context(whole(asked.bag))))
            outputs = Outputs(bag.builder, robot, "dspdh/", fitted, monitor.settings.max_clearance)
        frames = replay(recording, estimator, asked.check_encoders, asked.tf_pose)
        for (frame, truth), pose in tqdm(frames, total=recording.count, unit="frame", disable=None):
            origin, warnings = frame.origin, {}
            statuses[pose.status] += 1
            look = monitor.look(frame.depth, frame.camera, pose) if isinstance(frame, Frame) else None
            if learning > 0 and look:
                monitor.learn(look)
                learning, stamp = learning - elapsed(stamp, origin.seconds), origin.seconds
                if learning <= 0:
                    monitor.finish_learning()
            if asked.check_encoders and truth:
                warnings, compared = (
                    check.update(pose, truth.positions),
                    compared or bool(np.isfinite(truth.positions).any()),
                )
                for key in warnings.keys() - warned.keys():
                    _log.warning("At %.3f s: %s", origin.seconds, warnings[key])
                warned = warnings
            if table:
                table.write(
                    origin, pose, (look.clearance if look else Clearance(math.nan)) if measuring else None, warnings
                )
            if video and look:
                video.write(overlay.draw(robot, look.depth, look.camera, pose), origin.seconds)
            if bag:
                for topic, message in outputs.messages(origin, pose, look, topics.__contains__):
                    bag.write(topic.replace("~", "/dspdh"), max(origin.nanoseconds, 0), message)
        if learning > 0:
            monitor.finish_learning()
    if asked.save_scene and monitor.scene:
        monitor.scene.save(asked.save_scene)
    if asked.check_encoders and not compared:
        raise RecordingError(
            f"{recording.path} has no joint states of this robot at the images' stamps, so none were checked"
        )
    return f"{statuses.total()} frames: " + ", ".join(f"{count} {status}" for status, count in statuses.most_common())
