import tracemalloc

import cv2
import numpy as np
import pytest
from support import camera_yaml

from dspdh_ros import Camera
from dspdh_ros.recordings.images import read_frame
from dspdh_ros.recordings.recording import ReadOptions
from dspdh_ros.recordings.sources import open_recording
from dspdh_ros.sensing.frames import BadFrame, Origin
from dspdh_ros.settings import StreamSettings


def test_a_huge_array_is_refused_before_it_is_converted(tmp_path):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float64, (30000, 30000))  # a sparse file
    tracemalloc.start()
    frame = read_frame(tmp_path / "a.npy", Origin(0), Camera(64, 64, 60, 60, 31.5, 31.5))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert isinstance(frame, BadFrame) and frame.error.kind == "image_size" and peak < 10e6


@pytest.mark.parametrize("suffix", [".png", ".npy"])
def test_image_files_count_the_depth_unit(tmp_path, suffix):
    counts, file = np.full((4, 4), 7500, np.uint16), tmp_path / f"depth{suffix}"
    np.save(file, counts.astype(np.int32)) if suffix == ".npy" else cv2.imwrite(str(file), counts)
    (tmp_path / "camera.yaml").write_text(camera_yaml(Camera(4, 4, 5, 5, 2, 2)))
    options = ReadOptions(StreamSettings(depth_unit=0.0002), camera=tmp_path / "camera.yaml")
    with open_recording(file, options) as recording:
        np.testing.assert_allclose(next(recording.items()).frame.depth, 1.5, rtol=1e-6)
