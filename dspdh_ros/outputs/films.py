"""What `dspdh simulate` writes, for one robot or for a cell."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

from dspdh_ros.cell_file import CellFile
from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import Array
from dspdh_ros.outputs import overlay, simulated
from dspdh_ros.outputs.bag_writer import BagWriter
from dspdh_ros.robot.description import Robot
from dspdh_ros.simulation.cell import CellMoment, CellStudio
from dspdh_ros.simulation.takes import Studio

START = 1_700_000_000 * 10**9
"""The first stamp, in nanoseconds."""


class Shot(NamedTuple):
    """One simulated image."""

    nanoseconds: int
    messages: Callable[[bool], Iterator[tuple[str, Any]]]
    """Gives its topics and messages. The argument says whether to compress the image."""
    picture: Callable[[], Array]
    """Draws the image with the true skeleton."""


class Film(NamedTuple):
    """A simulated recording."""

    tf_static: Any
    images: int
    shots: Iterator[Shot]

    def write(self, bag: BagWriter, compress: bool) -> Iterator[Shot]:
        """Yield each shot once it is in the bag."""
        bag.write("/tf_static", START, self.tf_static)
        for shot in self.shots:
            for topic, message in shot.messages(compress):
                bag.write(topic, shot.nanoseconds, message)
            yield shot


def robot_film(studio: Studio, protocol: str, frames: int) -> Film:
    """A recording of one robot from one camera."""

    def shots() -> Iterator[Shot]:
        for moment in studio.film(protocol, frames):
            stamp = START + round(moment.seconds * 1e9)
            truth = studio.world.keypoints(moment.scene)[: len(studio.robot.names)]
            yield Shot(
                stamp,
                partial(simulated.moment_messages, BagWriter.builder, studio, moment, stamp),
                partial(overlay.draw, studio.robot, moment.depth, studio.camera, None, truth),
            )

    return Film(simulated.fixed_joints(BagWriter.builder, studio, START), frames, shots())


def cell_studio(
    file: CellFile, robots: Sequence[Robot], sensors: Sequence[str], rates: Sequence[float], seed: int
) -> CellStudio:
    """The simulator for a cell file. The `sensors` and the `rates` are repeated if there are more cameras."""
    if len(file.cameras) > 1 and not all(camera.depth_topic for camera in file.cameras):
        raise DspdhError("each camera of the cell needs a depth_topic or a preset")
    count = len(file.cameras)
    return CellStudio(robots, list(islice(cycle(sensors), count)), list(islice(cycle(rates), count)), seed)


def cell_film(studio: CellStudio, file: CellFile, moments: Iterator[CellMoment], images: int) -> Film:
    """A recording of a cell. The pictures show the first robot's skeleton."""

    def shots() -> Iterator[Shot]:
        for moment in moments:
            stamp = START + round(moment.seconds * 1e9)
            truth = studio.keypoints(moment.seconds, moment.camera)[0]
            yield Shot(
                stamp,
                partial(simulated.cell_messages, BagWriter.builder, studio, file, moment, stamp),
                partial(overlay.draw, studio.robots[0], moment.depth, studio.cameras[moment.camera], None, truth),
            )

    return Film(simulated.cell_layout(BagWriter.builder, studio, file, START), images, shots())
