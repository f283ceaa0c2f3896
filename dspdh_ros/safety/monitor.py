"""The self-filter and the clearance of one robot or of a cell."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dspdh_ros.cell import Cell
from dspdh_ros.errors import DspdhError, FrameError
from dspdh_ros.estimator import Estimator
from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose
from dspdh_ros.safety.envelope import Envelope
from dspdh_ros.safety.fixed_scene import FixedScene
from dspdh_ros.safety.learning import Samples, learn_scene
from dspdh_ros.safety.monitor_state import MonitorState
from dspdh_ros.safety.result import MonitorResult
from dspdh_ros.safety.shapes import parse_load
from dspdh_ros.safety.summary import summarise
from dspdh_ros.safety.warm_up import warm_up
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.depth import MILLIMETRE, as_depth
from dspdh_ros.settings import SafetySettings

__all__ = ["Monitor", "MonitorResult", "warm_up"]


class Monitor:
    """Watches an estimator's robot, or a cell. `settings` are the fields of `SafetySettings`.

    Give it each camera's images in their order, from one thread at a time. This is not a certified safety function.
    """

    def __init__(self, estimator: Estimator | Cell, **settings: Any) -> None:
        self.settings = SafetySettings(**settings)
        self._cell = estimator if isinstance(estimator, Cell) else None
        if isinstance(estimator, Cell):
            robots, cameras, self._depth_unit = estimator.robots, len(estimator.camera_names), MILLIMETRE
            names = [name or robot.name for name, robot in zip(estimator.robot_names, robots, strict=True)]
            files = [entry.attachments or self.settings.attachments for entry in estimator.file.robots]
        else:
            robots, cameras, self._depth_unit = [estimator.robot], 1, estimator.depth_unit
            names, files = [estimator.robot.name], [self.settings.attachments]
        self._state = MonitorState(robots, names, files, cameras, self.settings)
        if path := self.settings.scene:
            self._state.use(FixedScene.load(path), f"the scene {path}")

    @property
    def scene(self) -> FixedScene | None:
        """The fixed scene that is in use."""
        return self._state.scene

    @scene.setter
    def scene(self, scene: FixedScene | None) -> None:
        self._state.use(scene)

    def prepare(self) -> None:
        """Build now what the first frame would have to wait a second for. Another thread may call it."""
        for envelope in self._state.envelopes:
            envelope.prepare()
        self._state.tools()

    def look(self, depth: ArrayLike, camera: Camera, pose: Pose | str) -> MonitorResult:
        """What follows from one frame and its pose. Each result is worked out when it is first asked for.

        For a cell, give the camera's name in place of the pose, right after `Cell.estimate` has had the frame.
        """
        cell, state = self._cell, self._state
        if isinstance(pose, Pose) and len(state.cameras) == len(state.envelopes) == 1:
            unit = cell.file.cameras[0].stream.depth_unit if cell else self._depth_unit
            return self.look_at_cell(as_depth(depth, unit), camera, [pose], 0, np.eye(4), pose.stamp)
        if cell is None or pose not in cell.camera_names:
            wanted = f"a camera's name: {', '.join(cell.camera_names)}" if cell else "the frame's pose"
            raise DspdhError(f"the third argument of `look` must be {wanted}")
        index = cell.camera_names.index(pose)
        stamp, unit = cell.stamps[index], cell.file.cameras[index].stream.depth_unit
        poses, camera_from_cell = cell.seen_by(index, stamp)
        return self.look_at_cell(as_depth(depth, unit), camera, poses, index, camera_from_cell, stamp)

    def look_at_cell(
        self,
        depth: ArrayLike,
        camera: Camera,
        poses: Sequence[Pose],
        index: int,
        camera_from_cell: Array | None,
        stamp: float | None,
    ) -> MonitorResult:
        """The same for an image of camera `index`, with every robot's pose in that camera's optical frame.

        Integer depth is in millimetres. The cell's frame is the first camera's. Until `camera_from_cell` is known,
        this camera works by itself.
        """
        image = as_depth(depth)
        if image.shape != (camera.height, camera.width):
            raise FrameError(
                "size_mismatch",
                f"the image is {image.shape[1]}x{image.shape[0]} but its camera_info describes "
                f"{camera.width}x{camera.height}: use the camera_info of this image's own topic",
            )
        return MonitorResult(self._state, image, camera, poses, index, camera_from_cell, stamp)

    def start_learning(self) -> None:
        """Forget the frames given to `learn` so far, and be ready for new ones."""
        self.prepare()
        self._state.samples = [None] * len(self._state.cameras)

    def learn(self, look: MonitorResult) -> None:
        """Take a frame towards a new fixed scene. People may pass by, but nobody should stay near the robots."""
        cameras = self._state.samples = self._state.samples or [None] * len(self._state.cameras)
        if sample := look.sample:
            samples = cameras[look.index]
            if samples is None or samples.camera != look.camera:
                samples = cameras[look.index] = Samples(look.camera)
            samples.add(sample)

    def build_scene(self) -> FixedScene:
        """The scene of the frames given to `learn`, which takes seconds. Another thread may call it, after the last."""
        return learn_scene(self._state.samples or [None], self._state.envelopes, self.settings.max_clearance)

    def stop_learning(self) -> None:
        """Forget the frames given to `learn`."""
        self._state.samples = None

    def finish_learning(self) -> FixedScene:
        """Make the frames given to `learn` the fixed scene. If they are too few, the earlier scene stays."""
        try:
            scene = self.scene = self.build_scene()
        finally:
            self.stop_learning()
        return scene

    @property
    def summary(self) -> str:
        """What the scene holds near each robot and on its flanges, in words; empty without a scene."""
        return summarise(self.scene, self._state.names) if self.scene else ""

    def learnt_points(self, index: int = 0) -> Array:
        """(N, 3) in that camera's optical frame: what was learnt as fixed near the robots."""
        view = self.scene.views[index] if self.scene else None
        return view.close_points if view else np.empty((0, 3), np.float32)

    def attach(
        self, name: str, shapes: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None, robot: int | str = 0
    ) -> None:
        """Count a load as part of a robot. `shapes` are as in an attachments file, without `name` and `attached`.

        Without them, the load is one that the file names, or one that was attached before.
        """
        envelope = self._envelope(robot)
        envelope.attach(name, None if shapes is None else parse_load(shapes, name, envelope.robot))
        for camera in self._state.cameras:
            camera.shadows.forget_patches()

    def detach(self, name: str, robot: int | str = 0) -> None:
        """Count a load as part of that robot no longer."""
        self._envelope(robot).detach(name)

    def attached(self, robot: int | str = 0) -> list[str]:
        """The names of the loads that a robot carries."""
        return [name for name in self._envelope(robot).attached if name]

    def _envelope(self, robot: int | str) -> Envelope:
        """That of a robot, given by its index or its name."""
        names = self._state.names
        if robot not in (*names, *range(len(names))):
            raise DspdhError(f"there is no robot {robot!r}; the robots are {', '.join(names)}")
        return self._state.envelopes[names.index(robot) if isinstance(robot, str) else robot]
