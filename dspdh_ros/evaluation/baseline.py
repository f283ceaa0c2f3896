"""The baseline for speed: the papers' network, run the way that the authors' released code runs it."""

from collections.abc import Callable

import cv2
import numpy as np
import torch

from dspdh_ros.geometry import Array
from dspdh_ros.networks import catalogue
from dspdh_ros.sensing.depth import metres


def authors_pipeline(gpu: bool) -> Callable[[Array], object]:
    """A function from a depth image to the heatmap cells of 16 joints.

    It runs `spdh-hrnet32` in eager fp32, enlarges the heatmaps bicubically, and takes the argmax on the host. The
    weights are random, which does not change the time.
    """
    device = "cuda" if gpu else "cpu"
    network = catalogue.build("spdh-hrnet32", 16).eval().to(device)
    camera = network.layout.camera
    rays = network.layout.rays()

    def run(depth: Array) -> object:
        small = metres(cv2.resize(depth, (camera.width, camera.height), interpolation=cv2.INTER_NEAREST))
        with torch.no_grad():
            maps = network.heatmaps(*network(torch.from_numpy(rays * small)[None].to(device)))
        return [np.unravel_index(np.argmax(heat.cpu().numpy()), heat.shape) for branch in maps for heat in branch[0]]

    return run
