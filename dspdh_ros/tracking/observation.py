"""What the tracker is given with each image."""

from typing import NamedTuple

import numpy as np

from dspdh_ros.estimation.posterior import Supplied
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.image import DepthImage


class Observation(NamedTuple):
    """One depth image of one of a cell's cameras."""

    image: DepthImage
    stamp: float
    offered: Supplied
    camera: int = 0
    camera_from_cell: Array = np.eye(4)
    cameras: int = 1
    """How many the cell has."""
    earlier: DepthImage | None = None
    """While a robot is searched for, that camera's image of a moment ago."""
