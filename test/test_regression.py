"""A short form of the cases in scripts/regression.py, with floors on what is reported."""

import runpy

import pytest
from support import ROOT

SCRIPT = runpy.run_path(str(ROOT / "scripts/regression.py"))
FLOORS = {
    "xarm7 moving": (0.2, 0.95, 0.6),
    "xarm7, focal length 4% short": (2.0, 0.9, 0.55),
    "xarm7, matched stereo": (1.2, 0.85, 0.4),
    "ur5 moving": (0.5, 0.9, 0.5),
    "ur5, stereo, with a hose": (1.5, 0.8, 0.3),
    "panda, stereo, focal length 4% short": (2.0, 0.8, 0.3),
}
"""The most centimetres of error, and the least shares of the keypoints and of the angles that are reported."""


def figures_of(name, seeds):
    case = SCRIPT["CASES"][name]
    short = case._replace(seeds=case.seeds[:seeds], frames=30)
    return SCRIPT["measure"](short, SCRIPT["film"](short))


@pytest.mark.parametrize("name", FLOORS)
def test_enough_is_reported_and_it_is_right(name):
    figures, (error, keypoints, angles) = figures_of(name, 2), FLOORS[name]
    assert figures["add_cm"] < error and figures["within_bounds"] > 0.9 and figures["worst_angle_deg"] < 25
    assert figures["reported"] > keypoints and figures["angles_reported"] > angles


@pytest.mark.slow
def test_another_robot_gives_no_pose():
    assert figures_of("xarm7, but a ur5 is there", 2)["false_poses"] == 0
