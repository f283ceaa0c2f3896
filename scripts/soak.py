"""Feeds the live node for a long time, with some bad frames, and checks that it neither dies, grows nor slows.

Run it where ROS 2 is available, for example after `source scripts/environment.sh && prepare -e '.[cpu]'`.
"""

import argparse
import copy
import random
import sys
from typing import Any

import numpy as np

from dspdh_ros.evaluation.live import Feeder, Source
from dspdh_ros.evaluation.probe import Probe
from dspdh_ros.inference.model import Model
from dspdh_ros.simulation.simulator import Simulator

FAULTS = {
    "data": lambda image: image.data[: len(image.data) // 2],
    "encoding": lambda image: random.choice(("rgb8", "mono8", "", "32FC1")),
    "width": lambda image: random.choice((0, image.width // 2, 100_000)),
    "step": lambda image: 0,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=20)
    parser.add_argument("--rate", type=float, default=60)
    parser.add_argument("--bad", type=float, default=0.05, help="the share of the frames that are corrupted")
    arguments = parser.parse_args()
    corrupted = []
    random.seed(0)

    def corrupt(image: Any) -> Any:
        if random.random() >= arguments.bad:
            return image
        field = random.choice(list(FAULTS))
        broken = copy.copy(image)
        setattr(broken, field, FAULTS[field](image))
        corrupted.append(field)
        return broken

    simulator = Simulator(Model.load("baxter").robot, fps=arguments.rate)
    images = [moment.depth for moment in simulator.film("moving", 600)]
    with Probe() as probe:
        feeder = Feeder(probe, [Source(simulator.camera, images)])
        feeder.feed(arguments.rate, 10, corrupt)  # The warm-up is not counted.
        feeder.latencies = []
        corrupted.clear()
        before = feeder.node.resident_mb
        sent = poses = 0
        latencies = []
        for minute in range(arguments.minutes):
            sent += feeder.feed(arguments.rate, 60, corrupt)
            if feeder.node.process.poll() is not None:
                print(f"The node died:\n{feeder.node.log}")
                return 1
            growth = feeder.node.resident_mb - before
            median, p99 = 1000 * np.percentile(feeder.latencies, (50, 99))
            latencies.append((median, p99))
            poses, feeder.latencies = poses + len(feeder.latencies), []
            print(
                f"{minute + 1:3} min: {sent} frames, {len(corrupted)} bad, {poses} poses; "
                f"memory {growth:+.1f} MB; latency {median:.1f} ms, 99% {p99:.1f} ms",
                flush=True,
            )
    slowing = (np.median(latencies[-3:], axis=0) / np.median(latencies[:3], axis=0)).max()
    passed = growth < 20 and slowing < 1.5 and feeder.node.process.returncode == 0
    print("passed" if passed else "FAILED: wanted under 20 MB of growth, under 50% more latency, and a clean exit")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
