"""The active node: images in, messages out."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from rclpy.clock import Clock, ClockType

from dspdh_ros.camera_mounts import CameraMounts
from dspdh_ros.cell import Cell
from dspdh_ros.cells.clock import MAX_GAP
from dspdh_ros.errors import DeviceError, FrameError
from dspdh_ros.outputs.messages import CLEARANCE, OF_CAMERA, SELF_FILTER, TOPICS, Outputs, named
from dspdh_ros.pipeline import Outcome, Pipeline, Reported
from dspdh_ros.pose import Status
from dspdh_ros.reasons import Reason
from dspdh_ros.ros import diagnosis
from dspdh_ros.ros.camera_feed import CameraFeed
from dspdh_ros.ros.conversion import BUILD, LATCHED, message_type
from dspdh_ros.ros.health import Health
from dspdh_ros.ros.loads import LoadTopics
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
"""The topics that are also published for a bad frame. The markers stay, so that RViz does not flicker."""


class Session:
    """The node's subscriptions, publishers and timer, which exist from activation to deactivation."""

    def __init__(
        self,
        node: Any,
        settings: NodeSettings,
        cell: Cell,
        monitor: Monitor,
        mounts: CameraMounts,
        services: Services,
        view: Viewer | None,
    ) -> None:
        self._node, self._settings, self._cell, self._services, self._view = node, settings, cell, services, view
        self._pipeline, self._mounts = Pipeline(cell, monitor), mounts
        self._health = Health(node, cell.estimators[0].device)
        prefix = (settings.tf_prefix or node.get_fully_qualified_name()).strip("/") + "/"
        self._outputs = Outputs(
            BUILD, self._pipeline, prefix, TOPICS, settings.upright_frame, settings.predict_ahead, settings.robot_model
        )
        descriptions = self._outputs.descriptions()
        self._publishers = {
            topic: node.create_publisher(message_type(TOPICS[kind]), topic, 10)
            for topic, (kind, _) in self._outputs.topics.items()
        }
        for topic, message in descriptions.items():
            self._publishers[topic] = node.create_publisher(type(message), topic, LATCHED)
            self._publishers[topic].publish(message)
        self._cameras = [CameraFeed(node, entry, self._on_images) for entry in cell.file.cameras]
        self._transforms = TransformFeed(node)
        self._robots = [self._robot_feed(index) for index in range(len(cell.robots))]
        self._feeds: list[Any] = [*self._cameras, self._transforms, *self._robots]
        names = cell.robot_names if not cell.settings.keypoints_only else ()
        self._loads = [LoadTopics(node, monitor, index, named("~", name)) for index, name in enumerate(names)]
        services.context = Context(settings, self._pipeline, [feed.state for feed in self._robots], mounts)
        self._prepared: Future[None] | None = None
        self._published: Outcome | None = None
        """The last published outcome of a good frame, until its outputs are cleared."""
        self._last_good = [-float("inf")] * len(self._cameras)
        """When each camera last gave a good frame, on the host's steady clock."""
        self._ticks = 0
        if view:
            view.follow(self._pipeline)
        self._timer = node.create_timer(_TICK, self._tick, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def _robot_feed(self, index: int) -> RobotStateFeed:
        entry = self._cell.file.robots[index]
        others = [robot.kinematics for robot in self._cell.robots]
        own = others.pop(index)
        identity = Identity(entry.prefix, entry.base_frame, entry.name, others)
        topic = DEFAULT_TOPIC if entry.joint_states_topic is None else entry.joint_states_topic
        if self._cell.settings.keypoints_only:
            topic = ""
        return RobotStateFeed(self._node, self._transforms, own, topic, identity, self._settings.time_offset)

    def _on_images(self) -> None:
        """Take the cameras that have an image in the order of their stamps, so that each image gives a newer pose."""
        stamps = [feed.waiting_stamp() for feed in self._cameras]
        for _, camera in sorted((stamp, camera) for camera, stamp in enumerate(stamps) if stamp is not None):
            self._on_image(camera)

    def _on_image(self, camera: int) -> None:
        began = time.monotonic()
        health, feed = self._health, self._cameras[camera]
        origin = Origin(0)
        try:
            frame, dropped = feed.newest()
            origin = frame.origin
            health.counts["dropped"] += dropped
            outcome = self._process(camera, frame)
            if isinstance(outcome.frame, Frame):
                self._last_good[camera] = time.monotonic()
                health.frame(time.monotonic() - began)
                return
            kind, message, state = outcome.frame.error.kind, feed.fault(outcome.frame), "bad_frame"
        except DeviceError as error:
            kind, message, state = "device", str(error), "error"
        except Exception as error:  # No message may end the node.
            self._cell.reset()
            kind, message, state = "internal", f"a frame failed unexpectedly, please report it: {error!r}", "error"
        carried = any(
            began - good < self._settings.stale_after for i, good in enumerate(self._last_good) if i != camera
        )
        health.fault(kind, message, state, carried)
        if not carried:
            bad = BadFrame(origin, FrameError(kind, message))
            self._publish(self._pipeline.nothing(bad, camera, Status.BAD_FRAME, Reason.BAD_FRAME), _PER_FRAME)

    def _process(self, camera: int, frame: Frame | BadFrame) -> Outcome:
        """Run one image through the pipeline and, if it is usable, publish and report the outcome."""
        self._read_transforms()
        first, *others = self._robots
        answers = [first.at(frame.origin, self._mounts.per_image[camera]), *(feed.at(frame.origin) for feed in others)]
        reports = [Reported(positions, base) for positions, base, _ in answers]
        self._place_camera(camera, frame.origin, reports[0])
        outcome = self._pipeline.step(frame, reports, camera)
        if not outcome.look:
            return outcome
        measured = self._publish_in_order(outcome)
        self._add_feed_warnings(outcome, [warnings for _, _, warnings in answers])
        self._health.robots = diagnosis.of_robots(self._cell, outcome, reports, measured)
        self._services.add(outcome, reports)
        return outcome

    def _read_transforms(self) -> None:
        """Take in the waiting TF messages."""
        robots_need_tf = any(feed.state.identity.base_frame or feed.state.wrong_name for feed in self._robots)
        self._transforms.read(robots_need_tf or any(self._mounts.per_image) or self._services.needs_tf)

    def _place_camera(self, camera: int, origin: Origin, report: Reported) -> None:
        """Give the cell this camera's pose from the calibrations that need TF, or else from TF itself."""
        first = self._cameras[0].origin or self._outputs.first
        self._outputs.first = first
        if (pose := self._mounts.first_from_camera(camera, report.camera_from_base)) is None:
            pose = first_from_camera(self._transforms.timeline, first, origin)
        if pose is not None:
            self._cell.suggest_from_tf(camera, pose)

    def _publish_in_order(self, outcome: Outcome) -> bool:
        """Publish a good frame's outputs, and return whether the clearance was measured.

        A late image from a slow camera gets only that camera's topics, so that no stamp goes back or repeats.
        """
        last = self._published or outcome
        if outcome.camera != last.camera and 0 <= last.frame.origin.seconds - outcome.frame.origin.seconds <= MAX_GAP:
            return self._publish(outcome, OF_CAMERA)
        measured = self._publish(outcome, tuple(TOPICS))
        self._published = outcome
        return measured

    def _add_feed_warnings(self, outcome: Outcome, by_robot: list[dict[str, str]]) -> None:
        """Add the warnings about each robot's joint states and TF to the outcome, and log them."""
        for warnings, of_feed in zip(outcome.warnings, by_robot, strict=True):
            warnings.update(of_feed)
            for key, text in of_feed.items():
                self._health.log(key, text, key == WRONG_NAME)

    def _publish(self, outcome: Outcome, kinds: tuple[str, ...]) -> bool:
        """Publish the topics of these kinds that have subscribers. Return whether the clearance was measured."""
        subscribed = {
            topic: kind
            for topic, (kind, _) in self._outputs.topics.items()
            if topic == "/tf" or self._publishers[topic].get_subscription_count()
        }
        if outcome.look and any(kind in SELF_FILTER for kind in subscribed.values()) and not self._is_prepared():
            subscribed = {topic: kind for topic, kind in subscribed.items() if kind not in SELF_FILTER}
        for topic, message in self._outputs.messages(outcome, lambda topic: subscribed.get(topic) in kinds):
            self._publishers[topic].publish(message)
        if self._view and self._view.watched and self._is_prepared():
            self._view.add(outcome)
        if not (outcome.look and any(kind in CLEARANCE for kind in subscribed.values())):
            return False
        # Reading the clearances measures them, which also makes this image known to the other cameras.
        return bool(outcome.look.clearances)

    def _is_prepared(self) -> bool:
        """The self-filter is prepared in a thread when somebody first listens, so that no frame waits for it."""
        self._prepared = self._prepared or ThreadPoolExecutor(1).submit(self._pipeline.monitor.prepare)
        return self._prepared.done()

    def _tick(self) -> None:
        now = time.monotonic()
        self._ticks += 1
        if self._ticks % (3 if self._published is None else 10) == 0:
            for feed in self._feeds:
                feed.match()
        if now - max(self._last_good) > self._settings.stale_after:
            self._clear()
        self._diagnose_cameras(now)
        self._services.tick()
        self._health.tick()

    def _diagnose_cameras(self, now: float) -> None:
        health, stale_after = self._health, self._settings.stale_after
        silent = {index: feed for index, feed in enumerate(self._cameras) if now - feed.heard > stale_after}
        if len(silent) == len(self._cameras):
            cause = "; ".join(feed.silence for feed in silent.values())
            health.silence(cause)
            if self._view:
                self._view.silence(cause)
        for index, feed in silent.items():
            if now - feed.heard > _SILENT:
                health.log(f"silent {index}", feed.silence)
        faults = self._pipeline.camera_faults()
        states = self._cell.camera_states.items()
        health.cameras = [
            diagnosis.of_camera(name, state, faults.get(name), self._cameras[index], index in silent)
            for index, (name, state) in enumerate(states)
        ]

    def _clear(self) -> None:
        if self._published:
            nothing = self._pipeline.nothing(
                self._published.frame, self._published.camera, Status.NO_ROBOT, Reason.NO_IMAGES
            )
            self._publish(nothing, tuple(TOPICS))
        self._published = None
        self._health.robots = []

    def close(self) -> None:
        """Clear the outputs, and leave the graph."""
        if self._view:
            self._view.follow(None)
        self._clear()
        self._node.destroy_timer(self._timer)
        self._services.context = None
        self._services.tick()
        self._health.close()
        for feed in (*self._feeds, *self._loads):
            feed.close()
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)
