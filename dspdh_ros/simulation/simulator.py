"""Simulated recordings: scenes over time, as a given camera reads them."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import count, cycle, islice
from typing import NamedTuple, TypeVar

import numpy as np

from dspdh_ros.geometry import Array, look_at
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.raster import Rendering
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.simulation.props import Props, add_person, direction
from dspdh_ros.simulation.scene import Scene, World
from dspdh_ros.simulation.sensor import Sensor, random_sensor, sense


def _centred(width: int, height: int, focal: float) -> Camera:
    return Camera(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)


CAMERAS = {
    "kinect2": (_centred(512, 424, 365.0), "tof"),
    "kinect2_qhd": (_centred(960, 540, 530.0), "tof"),
    "kinect2_hd": (_centred(1920, 1080, 1060.0), "tof"),
    "kinect1": (_centred(640, 480, 570.0), "structured"),
    "kinect1_qvga": (_centred(320, 240, 285.0), "structured"),
    "realsense": (_centred(848, 480, 425.0), "stereo"),
    "realsense_aligned": (_centred(848, 480, 600.0), "coarse_stereo"),
    "zed": (_centred(336, 188, 132.0), "coarse_stereo"),
}
"""Each simulated device's intrinsics, and the kind of noise that it has."""
_SCENE_GAP = 10.0
"""The time between unrelated scenes, in seconds."""
_SEQUENCE_FRAMES = 100
"""The number of frames in each sequence of the SimBa++ protocol."""


T = TypeVar("T")


def ping_pong(items: Sequence[T]) -> Iterator[T]:
    """Repeat the items forwards and backwards for ever, so that a motion has no jump."""
    return cycle([*items, *items[-2:0:-1]])


class SimulatedFrame(NamedTuple):
    """One simulated frame."""

    seconds: float
    scene: Scene
    depth: Array
    """(H, W) uint16: the depth with the sensor's noise, in millimetres."""
    clean: Rendering
    """The rendering without noise."""


@dataclass
class Simulator:
    """Simulates a depth camera that records one robot. The same arguments give the same frames."""

    robot: Robot
    device: str = "kinect2"
    seed: int = 0
    fps: float = 30.0
    parallel: bool = True

    def __post_init__(self) -> None:
        self.world = World(self.robot)
        self.camera, self._kind = CAMERAS[self.device]
        self.rng = np.random.default_rng([self.seed, 2**41])  # This differs from the training and validation streams.

    def with_device(self, device: str) -> "Simulator":
        """A copy with another camera, which shares the robot and the stream of random numbers."""
        other = copy(self)
        other.device = device
        other.camera, other._kind = CAMERAS[device]
        return other

    def film(self, protocol: str, frames: int | None) -> Iterator[SimulatedFrame]:
        """Yield `frames` frames of one of `settings.PROTOCOLS`, or endless frames if that is None."""
        protocols = {
            "stills": self._stills,
            "hard": self._hard,
            "anywhere": self._anywhere,
            "moving": self._moving,
            "empty": self._empty,
            "person": self._person,
            "simba": self._simba,
        }
        scenes = protocols[protocol]()
        return (self.shoot(*entry) for entry in islice(scenes, frames))

    def shoot(self, seconds: float, scene: Scene, sensor: Sensor) -> SimulatedFrame:
        """Render one scene and add the sensor's noise."""
        clean = self.world.render(scene, self.camera, self.parallel)
        depth = sense(clean.depth, clean.instance, self.camera.fx, sensor, self.rng)
        return SimulatedFrame(seconds, scene, (depth * 1000 + 0.5).astype(np.uint16), clean)

    def sensor(self, harsh: bool = False) -> Sensor:
        """A random sensor of the device's kind."""
        return random_sensor(self.rng, self._kind, harsh)

    def at_work(self, arms: slice = slice(None), view: Array | None = None, seconds: float = 30) -> Iterator[Scene]:
        """Endless pick-and-place before a fixed camera, with nothing on the robot that its URDF lacks."""
        path = self.world.motion.pick_and_place(self.rng, self.world.motion.arms[arms], seconds)
        view = self.world.view(self.rng, path(0), hard=False) if view is None else view
        scene = self.world.furnish(self.rng, path(0), view, hard=False)
        room = scene.carriers == 0
        scene = replace(
            scene, shapes=scene.shapes[room], placements=scene.placements[room], carriers=scene.carriers[room]
        )
        return (replace(scene, positions=path(frame / self.fps)) for frame in count())

    def _stills(self, hard: bool = False) -> Iterator[tuple[float, Scene, Sensor]]:
        return ((_SCENE_GAP * n, self.world.random_scene(self.rng, hard), self.sensor(hard)) for n in count())

    def _hard(self) -> Iterator[tuple[float, Scene, Sensor]]:
        return self._stills(hard=True)

    def _anywhere(self) -> Iterator[tuple[float, Scene, Sensor]]:
        return ((_SCENE_GAP * n, self.world.scene_from_any_view(self.rng), self.sensor()) for n in count())

    def _moving(self) -> Iterator[tuple[float, Scene, Sensor]]:
        sensor = self.sensor()
        return ((frame / self.fps, scene, sensor) for frame, scene in enumerate(self.at_work()))

    def _empty(self) -> Iterator[tuple[float, Scene, Sensor]]:
        return ((seconds, replace(scene, links=scene.links[:0]), sensor) for seconds, scene, sensor in self._moving())

    def _person(self) -> Iterator[tuple[float, Scene, Sensor]]:
        """Someone walks to and fro between the camera and the robot."""
        for seconds, scene, sensor in self._moving():
            eye = scene.eye
            walker = Props()
            across = np.array([-eye[1], eye[0], 0]) / np.hypot(*eye[:2])
            along = abs((seconds + 4) % 8 - 4) - 2  # 1 m/s, from 2 m to one side
            foot = np.append(0.45 * eye[:2], scene.floor) + across * along
            yaw = np.arctan2(across[1], across[0]) + np.pi * (seconds % 8 > 4)
            add_person(walker, np.random.default_rng(self.seed), foot, yaw, 0.25 * np.sin(6 * seconds))
            yield seconds, scene.with_props(walker), sensor

    def _simba(self) -> Iterator[tuple[float, Scene, Sensor]]:
        """The SimBa++ protocol: short sequences from the centre, the left and the right.

        The camera is moved at random within a sphere 1 m wide. Each arm works alone in turn, and then all together.
        """
        motion = self.world.motion
        distance = np.mean(self.robot.camera_distance)
        turns = [slice(arm, arm + 1) for arm in range(len(motion.arms))]
        if len(motion.arms) > 1:
            turns.append(slice(None))
        for sequence in count():
            middle = self.world.middle(motion.working_pose(self.rng))
            azimuth = (0.0, 0.7, -0.7)[sequence % 3]
            anchor = middle + distance * np.array([np.cos(azimuth), np.sin(azimuth), 0.25])
            eye = anchor + direction(self.rng) * 0.5 * self.rng.random() ** (1 / 3)
            scenes = self.at_work(turns[sequence // 3 % len(turns)], look_at(eye, middle), _SEQUENCE_FRAMES / self.fps)
            start = sequence * (_SEQUENCE_FRAMES / self.fps + _SCENE_GAP)
            sensor = self.sensor()
            for frame, scene in enumerate(islice(scenes, _SEQUENCE_FRAMES)):
                yield start + frame / self.fps, scene, sensor
