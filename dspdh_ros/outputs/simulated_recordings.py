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
from dspdh_ros.simulation.cell import CellSimulator, SimulatedCellFrame
from dspdh_ros.simulation.simulator import Simulator

START = 1_700_000_000 * 10**9
"""The first stamp, in nanoseconds."""


class SimulatedImage(NamedTuple):
    """One simulated image."""

    nanoseconds: int
    messages: Callable[[bool], Iterator[tuple[str, Any]]]
    """Gives its topics and messages. The argument says whether to compress the image."""
    picture: Callable[[], Array]
    """Draws the image with the true skeleton."""


class SimulatedRecording(NamedTuple):
    """A simulated recording."""

    tf_static: Any
    images: int
    shots: Iterator[SimulatedImage]

    def write(self, bag: BagWriter, compress: bool) -> Iterator[SimulatedImage]:
        """Yield each shot once it is in the bag."""
        bag.write("/tf_static", START, self.tf_static)
        for shot in self.shots:
            for topic, message in shot.messages(compress):
                bag.write(topic, shot.nanoseconds, message)
            yield shot


def simulate_robot(simulator: Simulator, protocol: str, frames: int) -> SimulatedRecording:
    """A recording of one robot from one camera."""

    def shots() -> Iterator[SimulatedImage]:
        for moment in simulator.film(protocol, frames):
            stamp = START + round(moment.seconds * 1e9)
            truth = simulator.world.keypoints(moment.scene)[: len(simulator.robot.names)]
            yield SimulatedImage(
                stamp,
                partial(simulated.frame_messages, BagWriter.builder, simulator, moment, stamp),
                partial(overlay.draw, simulator.robot, moment.depth, simulator.true_camera, None, truth),
            )

    return SimulatedRecording(simulated.fixed_joints(BagWriter.builder, simulator, START), frames, shots())


def cell_simulator(
    file: CellFile, robots: Sequence[Robot], sensors: Sequence[str], rates: Sequence[float], seed: int
) -> CellSimulator:
    """The simulator for a cell file. The `sensors` and the `rates` are repeated if there are more cameras."""
    if len(file.cameras) > 1 and not all(camera.depth_topic for camera in file.cameras):
        raise DspdhError("each camera of the cell needs a depth_topic or a preset")
    count = len(file.cameras)
    return CellSimulator(robots, list(islice(cycle(sensors), count)), list(islice(cycle(rates), count)), seed)


def simulate_cell(
    simulator: CellSimulator, file: CellFile, moments: Iterator[SimulatedCellFrame], images: int
) -> SimulatedRecording:
    """A recording of a cell. The pictures show the first robot's skeleton."""

    def shots() -> Iterator[SimulatedImage]:
        for moment in moments:
            stamp = START + round(moment.seconds * 1e9)
            truth = simulator.keypoints(moment.seconds, moment.camera)[0]
            yield SimulatedImage(
                stamp,
                partial(simulated.cell_messages, BagWriter.builder, simulator, file, moment, stamp),
                partial(overlay.draw, simulator.robots[0], moment.depth, simulator.cameras[moment.camera], None, truth),
            )

    return SimulatedRecording(simulated.cell_layout(BagWriter.builder, simulator, file, START), images, shots())
