import tracemalloc

import numpy as np

from dspdh_ros import Camera
from dspdh_ros.recordings.images import read_frame
from dspdh_ros.sensing.frames import BadFrame, Origin


def test_a_huge_array_is_refused_before_it_is_converted(tmp_path):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float64, (30000, 30000))  # a sparse file
    tracemalloc.start()
    frame = read_frame(tmp_path / "a.npy", Origin(0), Camera(64, 64, 60, 60, 31.5, 31.5))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert isinstance(frame, BadFrame) and frame.error.kind == "image_size" and peak < 10e6
