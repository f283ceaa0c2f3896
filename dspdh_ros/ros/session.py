"""The active node: images in, messages out."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from rclpy.clock import Clock, ClockType

from dspdh_ros.cell import Cell
from dspdh_ros.cells.clock import MAX_GAP
from dspdh_ros.errors import DeviceError, FrameError
from dspdh_ros.outputs.messages import CLEARANCE, OF_CAMERA, SELF_FILTER, TOPICS, Outputs, named
from dspdh_ros.pipeline import Outcome, Pipeline, Reported
from dspdh_ros.pose import Status
from dspdh_ros.reasons import Reason
from dspdh_ros.ros import diagnosis
from dspdh_ros.ros.camera_feed import CameraFeed
from dspdh_ros.ros.conversion import BUILD, message_type
from dspdh_ros.ros.health import Health
from dspdh_ros.ros.loads import Loads
from dspdh_ros.ros.robot_feed import DEFAULT_TOPIC, WRONG_NAME, RobotStateFeed, TransformFeed
from dspdh_ros.ros.services import Context, Services
from dspdh_ros.safety.monitor import Monitor
from dspdh_ros.sensing.camera_pairs import first_from_camera
from dspdh_ros.sensing.frames import BadFrame, Frame, Origin
from dspdh_ros.sensing.robot_state import Identity
from dspdh_ros.settings import NodeSettings
from dspdh_ros.view import Viewer

_TICK = 0.1
_SILENT = 3.0
"""Seconds without a message after which the log names the silent topic."""
_PER_FRAME = ("~/keypoints", "~/uncertainty", "~/clearance", "~/clearance_seen")
"""Answered for a bad frame too. The markers stay, so that one bad frame does not make RViz flicker."""


class Session:
    """Lives from activation to deactivation."""

    def __init__(
        self, node: Any, settings: NodeSettings, cell: Cell, monitor: Monitor, services: Services, view: Viewer | None
    ) -> None:
        self._node, self._settings, self._cell, self._services, self._view = node, settings, cell, services, view
        self._pipeline, self._health = Pipeline(cell, monitor), Health(node, cell.estimators[0].device)
        prefix = (settings.tf_prefix or node.get_fully_qualified_name()).strip("/") + "/"
        self._outputs = Outputs(BUILD, self._pipeline, prefix, TOPICS, settings.upright_frame, settings.predict_ahead)
        self._publishers = {
            topic: node.create_publisher(message_type(TOPICS[kind]), topic, 10)
            for topic, (kind, _) in self._outputs.topics.items()
        }
        self._cameras = [
            CameraFeed(node, entry, partial(self._on_image, i)) for i, entry in enumerate(cell.file.cameras)
        ]
        self._transforms = TransformFeed(node)
        self._robots = [self._robot_feed(index) for index in range(len(cell.robots))]
        self._feeds: list[Any] = [*self._cameras, self._transforms, *self._robots]
        names = cell.robot_names if not cell.settings.keypoints_only else ()
        self._loads = [Loads(node, monitor, index, named("~", name)) for index, name in enumerate(names)]
        services.context = Context(settings, self._pipeline, [feed.state for feed in self._robots])
        self._prepared: Future[None] | None = None
        self._shown: Outcome | None = None
        """The last one of a good frame that was published, while its outputs stand."""
        self._good = [-float("inf")] * len(self._cameras)
        self._ticks = 0
        self._timer = node.create_timer(_TICK, self._tick, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def _robot_feed(self, index: int) -> RobotStateFeed:
        entry, mechanisms = self._cell.file.robots[index], [robot.kinematics for robot in self._cell.robots]
        topic = DEFAULT_TOPIC if entry.joint_states_topic is None else entry.joint_states_topic
        own = mechanisms.pop(index)
        identity = Identity(entry.prefix, entry.base_frame, entry.name, mechanisms)
        topic = "" if self._cell.settings.keypoints_only else topic
        return RobotStateFeed(self._node, self._transforms, own, topic, identity, self._settings.time_offset)

    def _on_image(self, camera: int, image: Any) -> None:
        began, health, feed, origin = time.monotonic(), self._health, self._cameras[camera], Origin(0)
        try:
            frame, dropped = feed.newest(image)
            origin = frame.origin
            health.counts["dropped"] += dropped
            outcome = self._process(camera, frame)
            if isinstance(outcome.frame, Frame):
                self._good[camera] = time.monotonic()
                health.frame(time.monotonic() - began)
                return
            fault = outcome.frame.error.kind, feed.fault(outcome.frame), "bad_frame"
        except DeviceError as error:
            fault = "device", str(error), "error"
        except Exception as error:  # no message may end the node
            self._cell.reset()
            fault = "internal", f"a frame failed unexpectedly, please report it: {error!r}", "error"
        carried = any(began - good < self._settings.stale_after for i, good in enumerate(self._good) if i != camera)
        health.fault(*fault, carried=carried)
        if not carried:
            bad = BadFrame(origin, FrameError(*fault[:2]))
            self._publish(self._pipeline.nothing(bad, camera, Status.BAD_FRAME, Reason.BAD_FRAME), _PER_FRAME)

    def _process(self, camera: int, frame: Frame | BadFrame) -> Outcome:
        cell, origin = self._cell, frame.origin
        unmatched = any(feed.state.identity.base_frame or feed.state.wrong_name for feed in self._robots)
        self._transforms.read(unmatched or self._services.needs_tf)
        self._outputs.first = first = self._cameras[0].origin or self._outputs.first
        if (pose := first_from_camera(self._transforms.timeline, first, origin)) is not None:
            cell.suggest_from_tf(camera, pose)
        answers = [feed.at(origin) for feed in self._robots]
        reports = [Reported(positions, base) for positions, base, _ in answers]
        outcome = self._pipeline.step(frame, reports, camera)
        if not outcome.look:
            return outcome
        # A slow camera's image refines the tracks, but the outputs' stamps must not go back or repeat for it.
        shown = self._shown or outcome
        late = camera != shown.camera and 0 <= shown.frame.origin.seconds - origin.seconds <= MAX_GAP
        measured = self._publish(outcome, OF_CAMERA if late else tuple(TOPICS))
        self._shown = self._shown if late else outcome
        for warnings, (_, _, of_feed) in zip(outcome.warnings, answers, strict=True):
            warnings.update(of_feed)
            for key, text in of_feed.items():
                self._health.log(key, text, key == WRONG_NAME)
        outcome.warnings[0].update(outcome.look.warnings if measured else {})
        self._health.robots = diagnosis.of_robots(cell, outcome, reports, measured)
        self._services.add(outcome, reports)
        return outcome

    def _publish(self, outcome: Outcome, kinds: tuple[str, ...]) -> bool:
        """The topics of these kinds to which somebody subscribes. Returns whether the clearance was measured."""
        heard = {
            topic: kind
            for topic, (kind, _) in self._outputs.topics.items()
            if topic == "/tf" or self._publishers[topic].get_subscription_count()
        }
        needy = {topic for topic, kind in heard.items() if kind in SELF_FILTER}
        if outcome.look and needy and not self._is_prepared():
            heard = {topic: kind for topic, kind in heard.items() if topic not in needy}
        for topic, message in self._outputs.messages(outcome, lambda topic: heard.get(topic) in kinds):
            self._publishers[topic].publish(message)
        if self._view and self._view.watched and self._is_prepared():
            self._view.add(outcome)
        # Measuring also makes this image known to the other cameras.
        return bool(outcome.look and any(kind in CLEARANCE for kind in heard.values()) and outcome.look.clearances)

    def _is_prepared(self) -> bool:
        """The self-filter is prepared in a thread when somebody first listens, so that no frame waits for it."""
        self._prepared = self._prepared or ThreadPoolExecutor(1).submit(self._pipeline.monitor.prepare)
        return self._prepared.done()

    def _tick(self) -> None:
        now, health, stale_after, self._ticks = (
            time.monotonic(),
            self._health,
            self._settings.stale_after,
            self._ticks + 1,
        )
        if self._ticks % (3 if self._shown is None else 10) == 0:
            for feed in self._feeds:
                feed.match()
        if now - max(self._good) > stale_after:
            self._clear()
        silent = {index: feed for index, feed in enumerate(self._cameras) if now - feed.heard > stale_after}
        if len(silent) == len(self._cameras):
            health.silence("; ".join(feed.silence for feed in silent.values()))
        for index, feed in silent.items():
            if now - feed.heard > _SILENT:
                health.log(f"silent {index}", feed.silence)
        faults = self._pipeline.camera_faults()
        health.cameras = [
            diagnosis.of_camera(name, state, faults.get(name), feed, index in silent)
            for index, (feed, (name, state)) in enumerate(
                zip(self._cameras, self._cell.camera_states.items(), strict=True)
            )
        ]
        self._services.tick()
        health.tick()

    def _clear(self) -> None:
        if self._shown:
            nothing = self._pipeline.nothing(self._shown.frame, self._shown.camera, Status.NO_ROBOT, Reason.NO_IMAGES)
            self._publish(nothing, tuple(TOPICS))
        self._shown, self._health.robots = None, []

    def close(self) -> None:
        """Clear the outputs, and leave the graph."""
        self._clear()
        self._node.destroy_timer(self._timer)
        self._services.context = None
        self._services.tick()
        self._health.close()
        for feed in (*self._feeds, *self._loads):
            feed.close()
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)
