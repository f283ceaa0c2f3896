from dataclasses import replace

import numpy as np
import pytest

from dspdh_ros import Pose, Status
from dspdh_ros.evaluation import text
from dspdh_ros.evaluation.metrics import Metrics
from dspdh_ros.geometry import rigid
from dspdh_ros.reasons import Reason
from dspdh_ros.recordings.recording import Truth

NAN = np.nan
LINE = np.array([[0.1 * n, 0, 2.12] for n in range(6)])
"""At this depth a centimetre is a pixel of the paper's image."""
EVERY = np.ones(6, bool)


def truth(points=LINE):
    return Truth(points, np.array([3.1, 0, 0, 0, 0, 0, NAN]), np.eye(4))


def pose(robot, points, **more):
    return replace(Pose.unknown(robot, Status.TRACKING), keypoints=points, **more)


@pytest.fixture
def worked(xarm7):
    """Errors of 1, 3, 7 and 0 cm along x; one joint not reported; one out of view and 20 cm off."""
    metrics, links = Metrics(xarm7), np.tile(rigid((0, 0, np.radians(2)), (0, 0.03, 0.04)), (9, 1, 1))
    found = pose(
        xarm7,
        LINE + np.outer([0.01, 0.03, 0.07, 0, NAN, 0.2], [1, 0, 0]),
        uncertainty=np.array([0.02, 0.02, 0.02, 0.02, NAN, 0.02]),
        joint_positions=np.array([-3.1, 0.1, NAN, NAN, NAN, NAN, 1]),
        joint_uncertainty=np.array([0.09, 0.09, NAN, NAN, NAN, NAN, 1]),
        link_poses=links,
        residual=0.004,
    )
    metrics.add(found, truth(), np.arange(6) < 5, 0.010)
    return metrics


def test_a_case_worked_by_hand(worked):
    figures = worked.summary()
    wanted = {
        "add_cm": 11 / 4,
        "add_std_cm": (59 / 4 - (11 / 4) ** 2) ** 0.5,
        "worst_cm": 20,
        "worst_angle_deg": np.degrees(0.1),
        "reported": 4 / 5,
        "keypoints_scored": 4,
        "add_auc": (0.9 + 0.7 + 0.3 + 1) / 5,
        "over_5cm": 2 / 5,
        "within_bounds": 2 / 5,
        "pixel_error": 11 / 4,
        "limb_error_cm": (2 + 4 + 7) / 3,
        "angle_error_deg": np.degrees(2 * np.pi - 6.2 + 0.1) / 2,
        "angles_reported": 2 / 6,
        "angles_within_bounds": 1 / 2,
        "base_error_cm": 5,
        "base_error_deg": 2,
        "residual_mm": 4,
    }
    assert {key: figures[key] for key in wanted} == pytest.approx(wanted)
    assert list(figures["map"].values()) == pytest.approx([0.4, 0.6, 0.6, 0.8, 0.8])
    assert list(figures["pck"].values()) == pytest.approx([0.4, 0.6, 0.8])
    assert figures["per_joint"]["link3"] == pytest.approx({"add_cm": 7, "worst_cm": 7, "reported": 1})
    assert figures["per_joint"]["link5"] == {"add_cm": None, "worst_cm": None, "reported": 0}
    assert figures["latency_ms"]["median"] == pytest.approx(10, rel=0.01)


def test_silence_lowers_the_share_and_frames_without_truth_are_only_counted(worked, xarm7):
    other = Metrics(xarm7)
    other.add(Pose.unknown(xarm7, Status.NO_ROBOT), truth(), EVERY, 0.01)
    other.add(pose(xarm7, LINE), None, ~EVERY, 0.01)
    other.add(Pose.unknown(xarm7, Status.BAD_FRAME), truth(), ~EVERY, None)
    worked.merge(other)
    figures = worked.summary()
    assert [figures[key] for key in ("frames", "frames_scored", "frames_without_truth", "bad_frames")] == [4, 2, 1, 1]
    assert (figures["add_cm"], figures["reported"], figures["detection_rate"]) == pytest.approx((11 / 4, 4 / 17, 0.5))


def test_the_reasons_and_the_worst_errors_are_pooled_and_put_into_words(worked, xarm7):
    other = Metrics(xarm7)
    other.add(Pose.unknown(xarm7, Status.NO_ROBOT, reason=Reason.LOST), truth(), EVERY, 0.01)
    for error in (0.3, 0.01):
        other.add(pose(xarm7, LINE + (error, 0, 0), missing={"joint3": Reason.HIDDEN}), truth(), EVERY, 0.01)
    worked.merge(other)
    figures = worked.summary()
    assert figures["worst_cm"] == pytest.approx(30)
    assert (figures["no_pose"], figures["not_known"]) == ({"lost": 1}, {"hidden": {"joint3": 2}})
    assert text.reasons(figures)[1:] == [
        ["lost", "the whole pose (25.0%)", Reason.LOST.advice],
        ["hidden", "joint3 (50.0%)", Reason.HIDDEN.advice],
    ]
    assert text.angles(figures)[2:4] == [
        ["joint2", "5.73", "5.73", "0.0%", "25.0%", "-"],
        ["joint3", "-", "-", "-", "0.0%", "hidden"],
    ]


def test_error_against_motion(xarm7):
    """The last joint goes 0, 2 and 7 cm in steps of 0.1 s, 4 cm off; the others stand, 1 cm off."""
    metrics = Metrics(xarm7)
    for stamp, x in ((0, 0), (0.1, 0.02), (0.2, 0.07)):
        actual = LINE + np.outer(np.arange(6) == 5, [x, 0, 0])
        metrics.add(
            pose(xarm7, actual + np.outer([1, 1, 1, 1, 1, 4], [0, 0.01, 0]), stamp=stamp), truth(actual), EVERY, 0.01
        )
    figures = metrics.summary()
    assert (figures["static_add_cm"], figures["moving_add_cm"]) == pytest.approx((1, 4))
    assert [row["joints"] for row in figures["by_speed_m_s"]] == [10, 0, 1, 0, 1, 0]
    assert [row["joints"] for row in figures["by_acceleration_m_s2"]] == [5, 0, 0, 0, 1, 0]
    assert figures["jitter_mm"] == pytest.approx((30**2 / 6 / 6) ** 0.5)
