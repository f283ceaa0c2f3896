"""The lifecycle node: configuring loads the model, activating subscribes."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

from rclpy.exceptions import InvalidTopicNameException
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.validate_topic_name import validate_topic_name

from dspdh_ros.camera_mounts import CameraMounts
from dspdh_ros.cell import Cell
from dspdh_ros.cell_file import CameraEntry, CellFile, RobotEntry
from dspdh_ros.errors import DspdhError
from dspdh_ros.ros import description, parameters
from dspdh_ros.ros.services import Services
from dspdh_ros.ros.session import Session
from dspdh_ros.safety import monitor
from dspdh_ros.sensing import rvl
from dspdh_ros.settings import CellSettings, NodeSettings, SafetySettings, Settings, StreamSettings, ViewSettings
from dspdh_ros.view import Viewer


def _refuse_invalid(change_state: Any, request: Any, response: Any) -> Any:
    """Answer a request for a transition that the present state does not have. rclpy would raise and never answer."""
    try:
        return change_state(request, response)
    except RuntimeError:
        response.success = False
        return response


class DspdhNode(LifecycleNode):
    """The `dspdh` node. With `autostart`, the constructor raises `DspdhError` if the node cannot start."""

    def __init__(self) -> None:
        super().__init__("dspdh")
        self._loaded: tuple[Cell, monitor.Monitor] | None = None
        self._mounts = CameraMounts(CellFile())
        self._session: Session | None = None
        self._view: Viewer | None = None
        self._failure: Exception | None = None
        parameters.declare(
            self,
            [CellSettings, Settings, StreamSettings, SafetySettings, ViewSettings, NodeSettings],
            changeable=lambda: self._loaded is None,
        )
        self._requests = Services(self)
        for service in self.services:
            if service.srv_name.endswith("change_state"):
                service.callback = partial(_refuse_invalid, service.callback)
        self._starting = parameters.read(self, NodeSettings).autostart
        if self._starting:
            for transition in (self.trigger_configure, self.trigger_activate):
                if transition() != TransitionCallbackReturn.SUCCESS:
                    raise self._failure or DspdhError("the node did not start")
        self._starting = False

    def _failed(self, error: Exception) -> Any:
        """Keep and log the error of a transition, because rclpy swallows what a transition raises."""
        self._failure = error
        if not self._starting:
            self.get_logger().error(str(error))
        return TransitionCallbackReturn.FAILURE

    def on_configure(self, state: Any) -> Any:
        try:
            self._mounts = CameraMounts(self._cell_file())
            self.get_logger().info("Loading the model. The very first start also compiles, for up to a minute.")
            cell = Cell(self._mounts.file, **asdict(parameters.read(self, Settings)))
            for name in ("predict_ahead", "robot_model"):
                if cell.settings.keypoints_only and self.get_parameter(name).value:
                    raise DspdhError(f"{name} needs the fit: turn keypoints_only off")
            cell.live = True
            self._loaded = cell, monitor.Monitor(cell, **asdict(parameters.read(self, SafetySettings)))
            rvl.warm_up()
            if not cell.settings.keypoints_only:
                monitor.warm_up()
            if self._loaded[1].scene:
                self._loaded[1].prepare()
            if (view := parameters.read(self, ViewSettings)).view:
                self._view = Viewer(view, cell, live=True)
                self.get_logger().info(f"The 3D view is at {self._view.url}")
        except Exception as error:
            self._loaded = None
            return self._failed(error)
        return TransitionCallbackReturn.SUCCESS

    def _cell_file(self) -> CellFile:
        """The cell that the parameters describe. A model that names a topic is replaced by the URDF from that topic."""
        own, settings = parameters.read(self, NodeSettings), parameters.read(self, Settings)
        file = CellFile.load(
            parameters.read(self, CellSettings).cell,
            CameraEntry(
                "", own.depth_topic, own.info_topic, parameters.read(self, StreamSettings), settings.calibration
            ),
            RobotEntry(
                model=settings.model,
                joint_states_topic=own.joint_states_topic,
                base_frame=own.base_frame,
                prefix=own.prefix,
                workspace=settings.workspace,
            ),
        )
        topics = [topic for camera in file.cameras for topic in (camera.depth_topic, camera.info_topic or "none")]
        for topic in topics + [robot.joint_states_topic or "none" for robot in file.robots]:
            try:
                validate_topic_name(topic)
            except InvalidTopicNameException as error:
                raise DspdhError(f"{topic!r} is no valid topic name") from error
        robots = [replace(robot, model=description.resolve(self, robot.model, self._starting)) for robot in file.robots]
        return replace(file, robots=tuple(robots))

    def on_activate(self, state: Any) -> Any:
        assert self._loaded
        try:
            settings = parameters.read(self, NodeSettings)
            self._session = Session(self, settings, *self._loaded, self._mounts, self._requests, self._view)
        except Exception as error:
            return self._failed(error)
        self.get_logger().info(f"Looking for {', '.join(robot.name for robot in self._loaded[0].robots)}")
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: Any) -> Any:
        if self._session:
            self._session.close()
            self._session = None
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: Any) -> Any:
        self.on_deactivate(state)
        if self._view:
            self._view.close()
        self._loaded = self._view = None
        return TransitionCallbackReturn.SUCCESS

    def on_shutdown(self, state: Any) -> Any:
        return self.on_cleanup(state)

    def destroy_node(self) -> None:
        self.on_cleanup(None)
        super().destroy_node()
