"""Measures how many training frames a second the simulator makes, with a process on each core."""

import time
from itertools import islice

from torch.utils.data import DataLoader

from dspdh_ros import resources
from dspdh_ros.inference.model import Model
from dspdh_ros.simulation.scene import World
from dspdh_ros.training.feed import Feed, Simulated

if __name__ == "__main__":
    model = Model.load("baxter")
    cores = resources.cores()
    source = Simulated(World(model.robot), model.layout.camera)
    for crop in (True, False):
        feed = Feed(source, size=32, seed=[0], crop=crop, paper=False, workers=cores)
        batches = DataLoader(feed, None, num_workers=cores, multiprocessing_context="spawn")
        times = [time.perf_counter() for _ in islice(batches, 30 * cores)][10 * cores :]
        rate = 32 * (len(times) - 1) / (times[-1] - times[0])
        print(f"{'windows' if crop else 'whole images'}: {rate:.0f} frames a second on {cores} cores")
