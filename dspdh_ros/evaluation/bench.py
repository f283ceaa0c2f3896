"""Measuring the speed of every interface, and of the authors' pipeline in the same run."""

import importlib.util
import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from dspdh_ros import resources
from dspdh_ros.errors import DspdhError
from dspdh_ros.estimator import Estimator
from dspdh_ros.outputs import simulated
from dspdh_ros.outputs.bag_writer import BagWriter
from dspdh_ros.pose import Status
from dspdh_ros.safety.monitor import Monitor
from dspdh_ros.sensing.decoding import decode_message
from dspdh_ros.settings import Settings
from dspdh_ros.simulation.simulator import SimulatedFrame, Simulator, ping_pong

Row = dict[str, Any]
_SIMULATED_FRAMES = 90
"""At most this many frames are simulated. They are played forwards and backwards."""
_WARM_UP = 3
"""This many frames at the start of a measurement are not counted."""
_PREPARING_SECONDS = 120
"""How long the node may take to give its first filtered image. A first start compiles the self-filter."""


def spread(seconds: Iterable[float]) -> Row:
    """The mean, the median, the 99th percentile and the maximum of some durations, in milliseconds."""
    times = 1000 * np.array(list(seconds))
    median, p99, most = np.percentile(times, (50, 99, 100)).tolist()
    return {"mean_ms": float(times.mean()), "median_ms": median, "p99_ms": p99, "max_ms": most}


def passed_on(settings: Settings) -> dict[str, Any]:
    """The settings that the benchmark passes on to each interface."""
    return {name: getattr(settings, name) for name in ("model", "device", "threads", "cpu_precision")}


def time_run(scratch: str, settings: Settings, *arguments: str) -> float:
    """The seconds that `dspdh run` takes to turn the folder `bag` in `scratch` into a CSV file.

    It is the median of three runs, because the start-up varies by as much as fifty frames take.
    """
    options = [f"--{name.replace('_', '-')}={value}" for name, value in passed_on(settings).items()]
    command = ["run", f"{scratch}/bag", f"--csv={scratch}/out.csv", *arguments, *options]
    run = partial(subprocess.run, [sys.executable, "-m", "dspdh_ros", *command], check=True, capture_output=True)
    return float(np.median(timeit.repeat(run, number=1, repeat=3)))


def node_figures(sent: int, elapsed: float, latencies: list[float]) -> Row:
    """The latency, the rate and the lost frames, from the result of `Feeder.measure`."""
    timing = spread(latencies) if latencies else {}
    return timing | {"per_second": len(latencies) / elapsed, "lost": sent - len(latencies)}


def _timed(work: Callable[[Any], object], inputs: Iterable[Any]) -> Row:
    seconds = []
    for value in inputs:
        began = time.perf_counter()
        work(value)
        seconds.append(time.perf_counter() - began)
    return spread(seconds[_WARM_UP:])


@dataclass
class BenchOptions:
    """The command's options of the same names."""

    settings: Settings
    sensors: list[str]
    interfaces: list[str]
    frames: int
    seed: int


class Bench(BenchOptions):
    """The benchmark of one camera and one robot."""

    def rows(self) -> Iterator[Row]:
        """Run it, and yield a row for each measurement, with `interface`, `size`, `case` and the figures."""
        self._full = Estimator(**asdict(self.settings))
        self._network = (
            None if self._full.model.general else Estimator(**{**asdict(self.settings), "keypoints_only": True})
        )
        self._baseline: float | None = None
        yield {"interface": "machine", "size": "", "case": f"{resources.cores()} cores, {self._full.device}"}
        measurements = {"authors": self._authors, "api": self._api, "cli": self._cli, "node": self._node}
        for index, sensor in enumerate(self.sensors):
            simulator = Simulator(self._full.robot, sensor, self.seed, parallel=False)
            frames = simulator.film("moving", min(_SIMULATED_FRAMES, self.frames))
            # The clean renderings are dropped to save memory.
            moments = [moment._replace(clean=None) for moment in frames]  # type: ignore[arg-type]
            size = f"{simulator.camera.width}x{simulator.camera.height}"
            for interface in ["authors", *self.interfaces] if index == 0 else self.interfaces:
                for row in measurements[interface](simulator, moments):
                    yield {"interface": interface, "size": size, **row}

    def _authors(self, simulator: Simulator, moments: list[SimulatedFrame]) -> Iterator[Row]:
        if not importlib.util.find_spec("torch"):
            yield {"case": "not run, so no ratios: it needs dspdh_ros[train]"}
            return
        from dspdh_ros.evaluation.baseline import authors_pipeline

        gpu = not self._full.device.startswith("cpu")
        row = _timed(
            authors_pipeline(gpu), (moment.depth for moment in islice(ping_pong(moments), self.frames // 6 + 5))
        )
        self._baseline = row["median_ms"]
        time.sleep(0.5)  # torch's threads spin for a while after their work, which would slow the next measurement.
        yield {"case": "spdh-hrnet32, eager fp32", **row}
        if gpu and self._network:
            exact = Estimator(**{**asdict(self._network.settings), "device": "cpu", "cpu_precision": "fp32"})
            pairs = [
                [e.estimate(moment.depth, simulator.camera).keypoints for e in (exact, self._network)]
                for moment in moments
            ]
            gaps = 1000 * np.linalg.norm(np.diff(pairs, axis=1), axis=-1)
            yield {
                "case": "our keypoints, GPU against the CPU's fp32",
                "mean_mm": np.nanmean(gaps),
                "max_mm": np.nanmax(gaps),
            }

    def _api(self, simulator: Simulator, moments: list[SimulatedFrame]) -> Iterator[Row]:
        images = [moment.depth for moment in moments]
        empty = [moment.depth for moment in simulator.film("empty", 8)]
        cases = (
            ("keypoints only", self._network, images, self.frames, True),
            ("steady tracking", self._full, images, self.frames, True),
            ("first detection", self._full, images[::3], self.frames // 6 + 5, False),
            ("empty room", self._full, empty, self.frames // 2 + 5, True),
        )
        for case, estimator, pictures, count, stamped in cases:
            if estimator is None:
                continue
            laps = []
            found = 0
            estimator.reset()
            for number, depth in enumerate(islice(ping_pong(pictures), count)):
                pose = estimator.estimate(depth, simulator.camera, number / 30 if stamped else None)
                found += pose.status is Status.TRACKING
                laps.append(estimator.stopwatch.laps)
            timed = laps[_WARM_UP:]
            row = {"case": case, **spread(sum(lap.values()) for lap in timed), "found": found / count}
            if self._baseline and case in ("keypoints only", "steady tracking"):
                row["times_baseline"] = self._baseline / row["mean_ms"]
            stages = dict.fromkeys(stage for lap in laps for stage in lap)
            row["with_network"] = sum("network" in lap for lap in timed) / len(timed)
            yield row | {"stages": {stage: spread(lap.get(stage, 0) for lap in timed) for stage in stages}}
        build = BagWriter.builder
        packed = [build.compressed_depth(build.header(0, ""), image) for image in images[:20]]
        yield {"case": "decoding compressedDepth", **_timed(decode_message, packed)}

    def _cli(self, simulator: Simulator, moments: list[SimulatedFrame]) -> Iterator[Row]:
        """Time `dspdh run` on a bag. Its time on a bag of only the warm-up is taken as the start-up, and subtracted."""
        for compress in (False, True):
            seconds = [self._time_run(simulator, moments, count, compress) for count in (_WARM_UP, self.frames)]
            speed = (self.frames - _WARM_UP) / max(seconds[1] - seconds[0], 1e-3)
            yield {
                "case": f"run --csv, {'compressed' if compress else 'raw'}",
                "per_second": speed,
                "start_s": seconds[0],
                **({"times_baseline": speed * self._baseline / 1000} if self._baseline else {}),
            }

    def _time_run(self, simulator: Simulator, moments: list[SimulatedFrame], count: int, compress: bool) -> float:
        """The seconds that `dspdh run` takes on a bag of `count` frames."""
        with TemporaryDirectory() as scratch:
            with BagWriter(Path(scratch, "bag")) as bag:
                for number, moment in enumerate(islice(ping_pong(moments), count)):
                    stamp = (30 + number) * 10**9 // 30
                    for topic, message in simulated.frame_messages(bag.builder, simulator, moment, stamp, compress):
                        bag.write(topic, stamp, message)
            os.sync()
            return time_run(scratch, self.settings)

    def _node(self, simulator: Simulator, moments: list[SimulatedFrame]) -> Iterator[Row]:
        if not importlib.util.find_spec("rclpy"):
            yield {"case": "not run: it needs ROS 2"}
            return
        from dspdh_ros.evaluation.live import Feeder, Source
        from dspdh_ros.evaluation.probe import Probe

        parameters = passed_on(self.settings)
        seconds = self.frames / 60
        for compress, rates in ((False, (30, 60, 110) if simulator.camera.width < 1000 else (30,)), (True, (30,))):
            with Probe() as probe:
                feeder = Feeder(
                    probe, [Source(simulator.camera, [moment.depth for moment in moments])], compress, **parameters
                )
                for rate in rates:
                    case = f"{'compressed' if compress else 'raw'} at {rate} Hz, publish to pose"
                    yield {"case": case, **node_figures(*feeder.measure(rate, seconds))}
                if not compress:
                    probe.spin(0.7)
                    before = feeder.node.cpu_seconds
                    probe.spin(seconds)
                    idle = 100 * (feeder.node.cpu_seconds - before) / seconds
                    yield {
                        "case": "the process",
                        "start_s": feeder.first_pose,
                        "resident_mb": feeder.node.resident_mb,
                        "idle_cpu_percent": idle,
                    }
        if simulator.camera.width < 1000:
            yield self._monitoring_node(simulator, moments)

    def _monitoring_node(self, simulator: Simulator, moments: list[SimulatedFrame]) -> Row:
        """The node at 60 Hz with subscribers to the self-filter and the clearance, in a scene learnt beforehand."""
        from dspdh_ros.evaluation.live import Feeder, Source
        from dspdh_ros.evaluation.probe import Probe

        case = "60 Hz with self-filter and clearance"
        self._full.reset()
        monitor = Monitor(self._full)
        for number, moment in enumerate(moments):
            pose = self._full.estimate(moment.depth, simulator.camera, number / 30)
            monitor.learn(monitor.look(moment.depth, simulator.camera, pose))
        try:
            scene = monitor.finish_learning()
        except DspdhError as error:
            return {"case": f"{case} not run: {error}"}
        parameters = passed_on(self.settings)
        with TemporaryDirectory() as scratch, Probe() as probe:
            scene.save(path := f"{scratch}/scene.safetensors")
            filtered: list[None] = []
            probe.listen("/dspdh/depth_filtered", callback=lambda _: filtered.append(None))
            clearances = probe.listen("/dspdh/clearance")
            source = Source(simulator.camera, [moment.depth for moment in moments])
            feeder = Feeder(probe, [source], scene=path, **parameters)
            for _ in range(_PREPARING_SECONDS):
                if not filtered:
                    feeder.feed(30, 1)
            sent, elapsed, latencies = feeder.measure(60, self.frames / 60)
            return {
                "case": case,
                **node_figures(sent, elapsed, latencies),
                "with_clearance": np.mean([not np.isnan(message.range) for message in clearances[-sent:]]),
            }


def line(row: Row) -> str:
    """Format a row for the terminal."""
    times = ("mean_ms", "median_ms", "p99_ms", "max_ms")
    words = []
    if "mean_ms" in row:
        words.append("{:7.2f} ms (median {:.2f}, 99% {:.2f}, most {:.2f})".format(*map(row.get, times)))
    words += [
        f"{key} {value:.3g}" for key, value in row.items() if key not in ("interface", "size", "case", "stages", *times)
    ]
    text = f"{row['interface']:8}{row['size']:10}{row['case']:38}{', '.join(words)}".rstrip()
    stages = ", ".join(f"{name} {ms['mean_ms']:.2f} ({ms['p99_ms']:.2f})" for name, ms in row.get("stages", {}).items())
    return text + (f"\n{'':22}{stages}" if stages else "")
