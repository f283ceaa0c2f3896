"""Simulated recordings: scenes over time, as a given camera reads them."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import count, cycle, islice
from typing import NamedTuple, TypeVar

import numpy as np

from dspdh_ros.geometry import Array, look_at
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.raster import Rendering
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.simulation.dressing import as_built, random_gripper, random_hose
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
    "realsense_matched": (_centred(640, 360, 320.0), "matched"),
    "zed": (_centred(336, 188, 132.0), "coarse_stereo"),
}
"""Each simulated device's intrinsics, and the kind of noise that it has."""
_SCENE_GAP = 10.0
"""The time between unrelated scenes, in seconds."""
_SEQUENCE_FRAMES = 100
"""The number of frames in each sequence of the SimBa++ protocol."""
_PARTIAL_SECONDS = 10.0
"""The least time after which the motion in a partial view repeats."""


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
    """Simulates a depth camera that records one robot. The same arguments give the same frames.

    `robot` and `camera` are what the files state, and so what an estimator is given. The truth is `world.robot` and
    `true_camera`. The options that make them differ do not change a seed's rooms, views and motions.
    """

    robot: Robot
    device: str = "kinect2"
    seed: int = 0
    fps: float = 30.0
    parallel: bool = True
    focal_error: float = 0.0
    """The share by which the stated focal length is too long. With -0.04 it is 4% short."""
    joint_error: float = 0.0
    """Metres by which each joint is off its described place. It is also tilted, by 0.15 degrees a millimetre."""
    hose: bool = False
    """Whether a hose is tied along each arm."""
    gripper: bool = False
    """Whether each arm carries a gripper with a load, which its description lacks."""

    def __post_init__(self) -> None:
        joints, hoses, grippers = (np.random.default_rng([self.seed, 2**43, number]) for number in range(3))
        built = as_built(self.robot, self.joint_error, joints) if self.joint_error else None
        self.world = World(self.robot, built=built)
        motion = self.world.motion
        self._hoses = tuple(
            random_hose(hoses, motion, arm, motion.working_pose(hoses)) for arm in motion.arms if self.hose
        )
        self._grippers = [(arm.tip, random_gripper(grippers, arm, True, True)) for arm in motion.arms if self.gripper]
        self._state_camera()
        self.rng = np.random.default_rng([self.seed, 2**41])  # This differs from the training and validation streams.

    @property
    def true_camera(self) -> Camera:
        """The intrinsics with which the images are rendered."""
        return CAMERAS[self.device][0]

    def _state_camera(self) -> None:
        true, factor = self.true_camera, 1 + self.focal_error
        self.camera = replace(true, fx=true.fx * factor, fy=true.fy * factor)

    def with_device(self, device: str) -> "Simulator":
        """A copy with another camera, which shares the robot and the stream of random numbers."""
        other = copy(self)
        other.device = device
        other._state_camera()
        return other

    def film(self, protocol: str, frames: int | None) -> Iterator[SimulatedFrame]:
        """Yield `frames` frames of one of `settings.PROTOCOLS`, or endless frames if that is None."""
        protocols = {
            "stills": self._stills,
            "hard": self._hard,
            "anywhere": self._anywhere,
            "moving": self._moving,
            "partial": self._partial,
            "empty": self._empty,
            "person": self._person,
            "simba": self._simba,
        }
        scenes = protocols[protocol]()
        return (self.shoot(*entry) for entry in islice(scenes, frames))

    def shoot(self, seconds: float, scene: Scene, sensor: Sensor) -> SimulatedFrame:
        """Render one scene and add the sensor's noise."""
        dressed = replace(scene, hoses=scene.hoses + self._hoses)
        for link, props in self._grippers if len(scene.links) else ():
            dressed = dressed.with_attached(link, props)
        clean = self.world.render(dressed, self.true_camera, self.parallel)
        depth = sense(clean.depth, clean.instance, self.true_camera.fx, sensor, self.rng)
        return SimulatedFrame(seconds, scene, (depth * 1000 + 0.5).astype(np.uint16), clean)

    def sensor(self, harsh: bool = False) -> Sensor:
        """A random sensor of the device's kind."""
        return random_sensor(self.rng, CAMERAS[self.device][1], harsh)

    def at_work(self, arms: slice = slice(None), view: Array | None = None, seconds: float = 30) -> Iterator[Scene]:
        """Endless pick-and-place before a fixed camera, with nothing on the robot that its URDF lacks."""
        path = self.world.motion.pick_and_place(self.rng, self.world.motion.arms[arms], seconds)
        view = self.world.view(self.rng, path(0), hard=False) if view is None else view
        return self._along(path, view)

    def _along(self, path: Callable[[float], Array], view: Array) -> Iterator[Scene]:
        scene = self.world.furnish(self.rng, path(0), view, hard=False).without_attached()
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

    def _partial(self) -> Iterator[tuple[float, Scene, Sensor]]:
        """Pick-and-place before a camera that is so near that the robot's base is out of view."""
        sensor, motion = self.sensor(), self.world.motion
        path = motion.pick_and_place(self.rng, motion.arms, _PARTIAL_SECONDS)
        poses = [path(seconds) for seconds in np.arange(0, _PARTIAL_SECONDS, 0.5)]
        scenes = self._along(path, self.world.partial_view(self.rng, poses, self.true_camera))
        return ((frame / self.fps, scene, sensor) for frame, scene in enumerate(scenes))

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
