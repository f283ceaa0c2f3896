"""The active node: frames in, messages out."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from rclpy.clock import Clock, ClockType

from dspdh_ros.errors import DeviceError
from dspdh_ros.estimator import Estimator
from dspdh_ros.outputs.messages import CLEARANCE, SELF_FILTER, TOPICS, Outputs
from dspdh_ros.pipeline import Pipeline
from dspdh_ros.pose import Pose, Status
from dspdh_ros.ros.conversion import BUILD, message_type
from dspdh_ros.ros.health import Health
from dspdh_ros.ros.inbox import ImageInbox, Inbox
from dspdh_ros.ros.robot_feed import RobotFeed
from dspdh_ros.ros.services import Context, Services
from dspdh_ros.safety.monitor import Look, Monitor
from dspdh_ros.sensing.frames import BadFrame, Frame, Origin, Stream, nanoseconds
from dspdh_ros.settings import NodeSettings, StreamSettings

_TICK = 0.1
_QUEUE = 8
"""Images that may wait. Only the newest is used; the others are counted as dropped."""
_SILENT = 3.0
"""Seconds without a message after which the log names the silent topic."""
_PER_FRAME = ("~/keypoints", "~/clearance")
"""Answered for a bad frame too. The markers stay, so that one bad frame does not make RViz flicker."""


class Session:
    """Lives from activation to deactivation."""

    def __init__(
        self,
        node: Any,
        settings: NodeSettings,
        stream: StreamSettings,
        estimator: Estimator,
        monitor: Monitor,
        services: Services,
    ) -> None:
        self._node, self._settings, self._estimator, self._monitor = node, settings, estimator, monitor
        fitted = not estimator.settings.keypoints_only
        prefix = (settings.tf_prefix or node.get_fully_qualified_name()).strip("/") + "/"
        self._outputs = Outputs(
            BUILD, estimator.robot, prefix, fitted, monitor.settings.max_clearance, settings.upright_frame
        )
        topics = [topic for topic in TOPICS if fitted or topic in ("~/keypoints", "/tf", "~/skeleton", "~/overlay")]
        self._publishers = {topic: node.create_publisher(message_type(TOPICS[topic]), topic, 10) for topic in topics}
        self._health, self._pipeline = Health(node, estimator.device), Pipeline(estimator, monitor)
        self._images = ImageInbox(node, settings.depth_topic, "sensor_msgs/Image", _QUEUE, self._on_image)
        self._infos = Inbox(node, settings.info_topic, "sensor_msgs/CameraInfo", 1)
        self._robot = RobotFeed(node, settings.joint_states_topic * fitted)
        self._stream, self._services = Stream(self._images.topic, stream), services
        services.context = Context(settings, estimator, monitor, self._robot.timeline)
        self._envelope: Future[Any] | None = None
        self._shown: Origin | None = None
        """Of the last good frame, while its outputs stand."""
        self._heard = self._good = time.monotonic()
        self._ticks = 0
        self._timer = node.create_timer(_TICK, self._tick, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def _on_image(self, image: Any) -> None:
        self._heard = began = time.monotonic()
        *skipped, image = image, *self._images.take()
        self._health.counts["dropped"] += len(skipped)
        self._stream.info = [self._stream.info, *self._infos.take()][-1]
        if nanoseconds(image.header.stamp) <= 0:  # tf2 would keep only the first of a driver's unstamped frames
            image.header.stamp = self._node.get_clock().now().to_msg()
        try:
            frame, pose = self._process(self._stream.frame(image))
            if isinstance(frame, Frame):
                self._health.frame(str(pose.status), time.monotonic() - began)
                return
            kind = frame.error.kind
            self._health.fault(
                kind, f"nothing has arrived on {self._infos.topic}" if kind == "no_info" else str(frame.error)
            )
        except DeviceError as error:
            self._health.fault("device", str(error), "error")
        except Exception as error:  # no message may end the node
            self._estimator.reset()
            self._health.fault("internal", f"a frame failed unexpectedly, please report it: {error!r}", "error")
        self._publish(
            self._stream.origin(image), Pose.unknown(self._estimator.robot, Status.BAD_FRAME), None, _PER_FRAME
        )

    def _process(self, frame: Frame | BadFrame) -> tuple[Frame | BadFrame, Pose]:
        origin, estimator, notes = frame.origin, self._estimator, self._health.notes
        job, base = self._services.job, self._settings.base_frame.lstrip("/")
        self._robot.read(moving_tf=bool(base or (job and job.needs_tf)))
        encoders, feed_warnings = self._robot.encoders(estimator.robot.kinematics.variables, origin)
        camera_from_base = self._robot.timeline.camera_from([base], origin)[0] if base else None
        frame, pose, look, warnings = self._pipeline.step(frame, encoders, camera_from_base)
        if look:
            self._publish(origin, pose, look, tuple(self._publishers))
            self._shown, self._good, self._health.warnings = origin, time.monotonic(), feed_warnings | warnings
            if base:
                from_tf = estimator.has_camera_pose and not estimator.settings.calibration
                notes["camera_pose"] = "from TF" if from_tf else "not from TF"
            notes["encoders_checked"] = str((np.isfinite(encoders + pose.joint_positions) & ~pose.encoders_used).sum())
            if estimator.settings.encoders:
                notes["encoders_used"] = str(pose.encoders_used.sum())
            if job:
                job.add(origin, look, encoders)
        return frame, pose

    def _publish(self, origin: Origin, pose: Pose, look: Look | None, topics: tuple[str, ...]) -> None:
        wanted = {
            t for t in topics if t in self._publishers and (t == "/tf" or self._publishers[t].get_subscription_count())
        }
        needy = wanted & {*SELF_FILTER, *CLEARANCE}
        if look and needy and not self._has_envelope():
            wanted -= needy
        for topic, message in self._outputs.messages(origin, pose, look, wanted.__contains__):
            self._publishers[topic].publish(message)
        if look and wanted & {*CLEARANCE}:
            found = look.clearance
            self._health.notes["clearance"] = found.reason or (
                f"{found.distance:.3f} m from {found.link}" if found.link else "clear"
            )
        else:
            self._health.notes.pop("clearance", None)

    def _has_envelope(self) -> bool:
        """It is built beside the frames when somebody first listens, so that they do not wait for it."""
        self._envelope = self._envelope or ThreadPoolExecutor(1).submit(lambda: self._monitor.envelope)
        return self._envelope.done()

    def _tick(self) -> None:
        now, health, self._ticks = time.monotonic(), self._health, self._ticks + 1
        if self._ticks % (3 if self._shown is None else 10) == 0:
            for inbox in self._inboxes:
                inbox.match()
        if self._shown and now - self._good > self._settings.stale_after:
            self._clear()
        if now - self._heard > self._settings.stale_after:
            cause = "its publisher is silent" if self._images.publishers else "nothing publishes it"
            health.state = "waiting" if health.state == "waiting" else "stale"
            health.detail = f"no images on {self._images.topic}: {cause}"
            if now - self._heard > _SILENT:
                health.log("silent", health.detail)
        self._services.tick()
        health.tick()

    @property
    def _inboxes(self) -> list[Inbox]:
        return [self._images, self._infos, *self._robot.inboxes.values()]

    def _clear(self) -> None:
        if self._shown:
            self._publish(
                self._shown, Pose.unknown(self._estimator.robot, Status.NO_ROBOT), None, tuple(self._publishers)
            )
        self._shown, self._health.warnings = None, {}

    def close(self) -> None:
        """Clear the outputs, and leave the graph."""
        self._clear()
        self._node.destroy_timer(self._timer)
        self._services.context = None
        self._services.tick()
        self._health.close()
        for inbox in self._inboxes:
            inbox.close()
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)
