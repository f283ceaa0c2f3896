"""`~/calibrate` and `~/learn_scene`: each watches the frames for a few seconds, and then answers."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.task import Future
from std_srvs.srv import Trigger

from dspdh_ros.errors import DspdhError
from dspdh_ros.estimator import Estimator
from dspdh_ros.geometry import Array
from dspdh_ros.safety.calibration import Calibrator, describe
from dspdh_ros.safety.monitor import Look, Monitor
from dspdh_ros.sensing.frames import Origin
from dspdh_ros.sensing.timeline import Timeline
from dspdh_ros.settings import NodeSettings

_CALIBRATION_FRAMES = 30


@dataclass
class _Job:
    name: str
    began: float = field(default_factory=time.monotonic)
    answer: Any = field(default_factory=Future)


class Services:
    """One request at a time."""

    def __init__(
        self, node: Any, settings: NodeSettings, estimator: Estimator, monitor: Monitor, timeline: Timeline
    ) -> None:
        self._node, self._settings, self._estimator, self._monitor, self._timeline = (
            node,
            settings,
            estimator,
            monitor,
            timeline,
        )
        self._job: _Job | None = None
        self._calibrator: Calibrator | None = None
        self._origin = Origin(0)
        self._finishers: dict[str, Callable[[], str]] = {"calibrate": self._calibrated, "learn_scene": self._learnt}
        group = ReentrantCallbackGroup()  # frames must go on being handled while a request waits
        self._services = [
            node.create_service(Trigger, f"~/{name}", partial(self._serve, name), callback_group=group)
            for name in self._finishers
        ]

    async def _serve(self, name: str, _: Any, response: Any) -> Any:
        try:
            if self._job:
                raise DspdhError(f"{self._job.name} is still running: call again when it has answered")
            if self._estimator.settings.keypoints_only:
                raise DspdhError(f"{name} needs the fit: turn keypoints_only off")
            self._calibrator = Calibrator(self._estimator) if name == "calibrate" else None
            if name == "learn_scene":
                _ = self._monitor.envelope  # built before the clock starts
            self._job = _Job(name)
            try:
                await self._job.answer
                response.success, response.message = True, self._finishers[name]()
            finally:
                self._job = None
        except (DspdhError, OSError) as error:
            response.success, response.message = False, str(error)
        return response

    def frame(self, origin: Origin, look: Look, encoders: Array) -> None:
        """Give a frame to the request that is running."""
        if self._job and not self._job.answer.done():
            self._origin, elapsed = origin, time.monotonic() - self._job.began
            if self._calibrator is None:
                self._monitor.learn(look)
            elif self._calibrator.frames < _CALIBRATION_FRAMES * elapsed / self._settings.gather_seconds:
                self._calibrator.add(look.depth, look.camera, dict(zip(look.pose.joint_names, encoders, strict=True)))

    def tick(self) -> None:
        """End the request whose time is up, whether or not frames came."""
        if (
            self._job
            and not self._job.answer.done()
            and time.monotonic() - self._job.began > self._settings.gather_seconds
        ):
            self._job.answer.set_result(True)

    def _new_file(self, kind: str, suffix: str) -> Path:
        """A name of its own, so that no earlier result is lost."""
        name = f"{kind}-{datetime.now():%Y%m%d-%H%M%S-%f}{suffix}"
        return Path(self._settings.output_folder).expanduser().absolute() / name

    def _calibrated(self) -> str:
        assert self._calibrator
        calibration, path = self._calibrator.result(self._origin.frame_id), self._new_file("calibration", ".json")
        calibration.save(path)
        return f"{describe(calibration, self._timeline, self._origin, self._settings.base_frame)}\nSaved {path}"

    def _learnt(self) -> str:
        path = self._new_file("scene", ".safetensors")
        self._monitor.finish_learning().save(path)
        return f"The fixed scene is learnt and in use. Saved {path}"

    def close(self) -> None:
        """Withdraw the services."""
        for service in self._services:
            self._node.destroy_service(service)
