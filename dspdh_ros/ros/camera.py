"""A simulated depth camera that watches a robot at work, with the ground truth on `/tf` and `/joint_states`."""

from dataclasses import dataclass
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from dspdh_ros.inference.model import Model
from dspdh_ros.outputs import simulated
from dspdh_ros.ros import parameters
from dspdh_ros.ros.conversion import BUILD
from dspdh_ros.settings import SIMULATED_CAMERAS, Group, setting
from dspdh_ros.simulation.simulator import Simulator

LATCHED = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_TOPICS = {simulated.DEPTH: "depth", simulated.INFO: "camera_info", "/joint_states": "joint_states"}


@dataclass(frozen=True)
class CameraSettings(Group):
    """The parameters of the simulated camera."""

    model: str = setting("baxter", "The model whose robot is filmed.")
    sensor: str = setting("kinect2", "The camera and its noise.", SIMULATED_CAMERAS)
    protocol: str = setting("moving", "What happens.", ("moving", "person", "empty"))
    rate: float = setting(30.0, "Frames a second.", limits=(1, 200))
    seed: int = setting(10, "Chooses the room, the view and the motion.", limits=(0, 2**32 - 1))


class SimulatedCamera(Node):
    """Publishes `depth` and `camera_info`."""

    def __init__(self) -> None:
        super().__init__("simulated_camera")
        parameters.declare(self, [CameraSettings], changeable=lambda: False)
        settings = parameters.read(self, CameraSettings)
        self._studio = Simulator(Model.load(settings.model).robot, settings.sensor, settings.seed, settings.rate)
        self._moments = self._studio.film(settings.protocol, None)
        self._moment = next(self._moments)
        self._publisher_by_topic: dict[str, Any] = {}
        fixed = simulated.fixed_joints(BUILD, self._studio, self.get_clock().now().nanoseconds)
        self.create_publisher(type(fixed), "/tf_static", LATCHED).publish(fixed)
        self.create_timer(1 / settings.rate, self._publish)

    def _publish(self) -> None:
        now = self.get_clock().now().nanoseconds
        for topic, message in simulated.frame_messages(BUILD, self._studio, self._moment, now, False):
            if topic not in self._publisher_by_topic:
                self._publisher_by_topic[topic] = self.create_publisher(type(message), _TOPICS.get(topic, topic), 5)
            self._publisher_by_topic[topic].publish(message)
        self._moment = next(self._moments)
