import numpy as np
import pytest
import torch

from dspdh_ros.inference.heatmaps import decode
from dspdh_ros.networks import catalogue
from dspdh_ros.training.losses import Truth, uv_target, uz_target

POINTS = np.array([[0.31, -0.22, 1.53], [-0.87, 0.4, 2.71], [0.02, 0.05, 2.2]])


def heatmaps(points, layout):
    camera = layout.camera
    truth = Truth(
        *(torch.tensor(x[None]).float() for x in (camera.project(points), points[:, 2], np.ones(len(points))))
    )
    uv = uv_target(truth, layout, camera.height // layout.stride, camera.width // layout.stride)
    return uv[0].numpy(), uz_target(truth, layout)[0].numpy()


@pytest.mark.parametrize(("architecture", "tolerance"), [("compact", 0.003), ("spdh-hrnet32", 0.015)])
def test_joints_survive_the_round_trip(architecture, tolerance):
    layout = catalogue.build(architecture, 3).layout
    peaks = decode(*heatmaps(POINTS, layout), layout)
    assert np.linalg.norm(peaks.points[:, 0] - POINTS, axis=1).max() < tolerance
    assert peaks.heights.min() > 0.7 and not peaks.cut.any()


def test_two_peaks_in_a_channel_stay_apart():
    layout = catalogue.build("compact", 1).layout
    uv, uz = (np.maximum(maps[:1], 0.6 * maps[1:2]) for maps in heatmaps(POINTS, layout))
    peaks = decode(uv, uz, layout, count=3)
    np.testing.assert_allclose(peaks.points[0, :2], POINTS[:2], atol=0.003)
    assert peaks.heights[0, 2] == 0


def test_a_joint_beyond_an_edge_is_marked():
    layout = catalogue.build("compact", 2).layout
    assert decode(*heatmaps(np.array([[1.85, 0, 2.0], [0, 0, 4.8], [0, 0, 5.6]]), layout), layout).cut.all()
