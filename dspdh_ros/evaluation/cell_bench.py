"""The speed of a cell through every interface."""

import importlib.util
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from dspdh_ros import resources
from dspdh_ros.cell import Cell
from dspdh_ros.cell_file import CellFile
from dspdh_ros.evaluation.bench import BenchOptions, Row, node_figures, passed_on, spread, time_run
from dspdh_ros.outputs.bag_writer import BagWriter
from dspdh_ros.outputs.simulated_recordings import cell_simulator, simulate_cell
from dspdh_ros.pose import Status
from dspdh_ros.simulation.cell import CellSimulator, SimulatedCellFrame

_RATE = 30.0
_SETTLED = 0.5
"""Seconds after which the robots and the cameras' poses have been found."""


@dataclass
class CellBench(BenchOptions):
    """Yields rows like `Bench`. The API is also timed on the first camera and robot, the first two, and so on."""

    path: str
    file: CellFile

    def rows(self) -> Iterator[Row]:
        """Run the measurements, and yield a row for each."""
        largest = max(len(self.file.cameras), len(self.file.robots))
        smallest = 1 if "api" in self.interfaces else largest
        for count in range(smallest, largest + 1):
            file = CellFile(self.file.cameras[:count], self.file.robots[:count])
            cell = Cell(file, **asdict(self.settings))
            simulator = cell_simulator(file, cell.robots, self.sensors, [_RATE], self.seed)
            moments = list(simulator.film(self.frames))
            size = f"{len(file.cameras)} x {len(file.robots)}"
            if count == smallest:
                case = f"{resources.cores()} cores, {cell.estimators[0].device}; sizes are cameras x robots"
                yield {"interface": "machine", "size": "", "case": case}
            for interface in self.interfaces if count == largest else ["api"]:
                for row in getattr(self, f"_{interface}")(cell, simulator, moments):
                    yield {"interface": interface, "size": size, **row}

    def _api(self, cell: Cell, simulator: CellSimulator, moments: list[SimulatedCellFrame]) -> Iterator[Row]:
        seconds, found = [], []
        for moment in moments:
            name = cell.camera_names[moment.camera]
            began = time.perf_counter()
            poses = cell.estimate(name, moment.depth, simulator.cameras[moment.camera], moment.seconds)
            if moment.seconds >= min(_SETTLED, moments[-1].seconds / 2):
                seconds.append(time.perf_counter() - began)
                found += [pose.status is Status.TRACKING for pose in poses.values()]
        row = spread(seconds)
        yield {
            "case": "steady tracking, per image",
            **row,
            "per_robot_ms": row["mean_ms"] / len(cell.robots),
            "found": sum(found) / len(found),
        }

    def _cli(self, cell: Cell, simulator: CellSimulator, moments: list[SimulatedCellFrame]) -> Iterator[Row]:
        """Time the whole command on a bag, and subtract its time on a bag with one image from each camera."""
        seconds = []
        for chosen in (moments[: len(simulator.cameras)], moments):
            with TemporaryDirectory() as scratch:
                with BagWriter(Path(scratch, "bag")) as bag:
                    list(simulate_cell(simulator, self.file, iter(chosen), len(chosen)).write(bag, compress=False))
                seconds.append(time_run(scratch, self.settings, f"--cell={self.path}"))
        speed = (len(moments) - len(simulator.cameras)) / max(seconds[1] - seconds[0], 1e-3)
        yield {"case": "run --csv, raw, images", "per_second": speed, "start_s": seconds[0]}

    def _node(self, cell: Cell, simulator: CellSimulator, moments: list[SimulatedCellFrame]) -> Iterator[Row]:
        if not importlib.util.find_spec("rclpy"):
            yield {"case": "not run: it needs ROS 2"}
            return
        from dspdh_ros.evaluation.live import Feeder, Source
        from dspdh_ros.evaluation.probe import Probe

        sources = [
            Source(camera, [moment.depth for moment in moments if moment.camera == index], entry)
            for index, (camera, entry) in enumerate(zip(simulator.cameras, self.file.cameras, strict=True))
        ]
        parameters = passed_on(self.settings)
        with Probe() as probe:
            feeder = Feeder(probe, sources, robot=cell.robot_names[-1], cell=self.path, **parameters)
            before, began = feeder.node.cpu_seconds, time.monotonic()
            sent, elapsed, latencies = feeder.measure(_RATE, self.frames / _RATE)
            yield {
                "case": f"raw at {_RATE:g} Hz each, publish to pose",
                **node_figures(sent, elapsed, latencies),
                "resident_mb": feeder.node.resident_mb,
                "cpu_percent": 100 * (feeder.node.cpu_seconds - before) / (time.monotonic() - began),
            }
