"""One pass over a recording, into the files of `dspdh run`."""

import math
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from dspdh_ros.estimator import Estimator
from dspdh_ros.files import whole
from dspdh_ros.outputs import overlay
from dspdh_ros.outputs.bag_writer import BagWriter
from dspdh_ros.outputs.messages import CLEARANCE, SELF_FILTER, TOPICS, Outputs
from dspdh_ros.outputs.table import Table
from dspdh_ros.outputs.video import Video
from dspdh_ros.pipeline import Pipeline
from dspdh_ros.recordings.recording import Recording
from dspdh_ros.recordings.replay import Replay
from dspdh_ros.safety.clearance import Clearance
from dspdh_ros.safety.monitor import Monitor
from dspdh_ros.sensing.frames import elapsed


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
    replay = Replay(recording, Pipeline(estimator, monitor), False, asked.tf_pose, asked.check_encoders)
    statuses, stamp = Counter[str](), None
    with ExitStack() as stack:
        table = video = bag = None
        if asked.csv:
            file = stack.enter_context(stack.enter_context(whole(asked.csv)).open("w", newline="", encoding="utf-8"))
            table = Table(file, robot, fitted, measuring, asked.check_encoders or estimator.settings.encoders)
        if asked.video:
            video = stack.enter_context(closing(Video(stack.enter_context(whole(asked.video)))))
        if asked.bag:
            bag = stack.enter_context(BagWriter(stack.enter_context(whole(asked.bag))))
            outputs = Outputs(bag.builder, robot, "dspdh/", fitted, monitor.settings.max_clearance)
        for (frame, pose, look, warnings), _ in tqdm(replay, total=recording.count, unit="frame", disable=None):
            origin = frame.origin
            statuses[pose.status] += 1
            if learning > 0 and look:
                monitor.learn(look)
                learning, stamp = learning - elapsed(stamp, origin.seconds), origin.seconds
                if learning <= 0:
                    monitor.finish_learning()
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
    replay.require_encoders()
    return f"{statuses.total()} frames: " + ", ".join(f"{count} {status}" for status, count in statuses.most_common())
