"""Two like robots before one camera."""

from functools import cache

import numpy as np
import pytest
from support import ROOT

from dspdh_ros import Cell, Estimator
from dspdh_ros.simulation.cell import CellSimulator

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pair(xarm7):
    simulator = CellSimulator([xarm7] * 2, ["kinect2"], [30], seed=2)
    return simulator, list(simulator.film(40))


@cache
def plain_cell(**settings):
    return Cell({"robots": {"a": {"model": "xarm7"}, "b": {"model": "xarm7"}}}, device="cpu", **settings)


def which(pose, simulator, moment):
    """The index of the robot that a pose is of."""
    if pose.status != "tracking":
        return None
    (index,) = np.flatnonzero([np.nanmax(abs(pose.keypoints - k)) < 0.05 for k in simulator.keypoints(moment.seconds)])
    return index


def follow(cell, pair, joints_of=(), spoil=lambda number, depth: depth):
    """Who `a` and `b` were in each frame."""
    (simulator, moments), found, names = pair, [], cell.robots[0].kinematics.variables
    cell.reset()
    for number, moment in enumerate(moments):
        states = {name: dict(zip(names, moment.positions[index], strict=True)) for name, index in joints_of}
        poses = cell.estimate("", spoil(number, moment.depth), simulator.cameras[0], moment.seconds, states)
        found.append(tuple(which(pose, simulator, moment) for pose in poses.values()))
    return found, poses


def test_like_robots_are_named_from_left_to_right(pair):
    found, poses = follow(plain_cell(), pair)
    assert set(found) == {(0, 1)} and poses["a"].other_robot is None


@pytest.mark.parametrize("encoders", [False, True])
@pytest.mark.parametrize("joints_of", [[("a", 1), ("b", 0)], [("b", 0)]])
def test_joint_states_go_before_that(pair, joints_of, encoders):
    found, poses = follow(plain_cell(encoders=encoders), pair, joints_of)
    assert set(found) <= {(1, 0), (None, 0), (None, None)} and set(found[20:]) == {(1, 0)}
    assert poses["b"].encoders_used.all() == encoders


@pytest.mark.parametrize("encoders", [False, True])
def test_twins_whose_joint_states_are_alike_are_not_named_until_one_moves(xarm7, encoders):
    simulator, cell, found = CellSimulator([xarm7] * 2, ["kinect2"], [30]), plain_cell(encoders=encoders), []
    path = simulator.paths[1]
    simulator.paths = [lambda seconds: path(0), lambda seconds: path(max(seconds - 1, 0))]
    cell.reset()
    for moment in (simulator.shoot(n / 10, 0) for n in range(28)):
        named = (dict(zip(xarm7.kinematics.variables, own, strict=True)) for own in moment.positions)
        poses = cell.estimate(
            "", moment.depth, simulator.cameras[0], moment.seconds, dict(zip("ba", named, strict=True))
        )
        found.append(tuple(pose.reason or which(pose, simulator, moment) for pose in poses.values()))
    assert set(found[:10]) == {("unidentified",) * 2} and found[-1] == (1, 0)
    assert not [pair for pair in found if pair[0] == 0 or pair[1] == 1]


@pytest.mark.parametrize("joints_of", [[("a", 0), ("b", 1)], [("a", 1), ("b", 0)]])
def test_twins_with_two_descriptions_are_told_apart_too(pair, joints_of):
    cell = Cell({"robots": {"a": {"model": "xarm7"}, "b": {"model": str(ROOT / "models/xarm7")}}}, device="cpu")
    found, right = follow(cell, pair, joints_of)[0], tuple(index for _, index in joints_of)
    assert found[-1] == right and not [both for both in found if both[0] == right[1] or both[1] == right[0]]


def test_a_workspace_goes_before_that(pair):
    base = pair[0].camera_from_base(0, 1)[:3, 3]
    robots = {"a": {"model": "xarm7", "workspace": [*(base - 0.2), *(base + 0.2)]}, "b": {"model": "xarm7"}}
    assert set(follow(Cell({"robots": robots}, device="cpu"), pair)[0][5:]) == {(1, 0)}


def test_a_stamp_that_goes_back_by_a_millisecond_keeps_every_track_and_name(pair):
    (simulator, moments), cell, found = pair, plain_cell(), []
    names, stamps = cell.robots[0].kinematics.variables, [moment.seconds for moment in moments]
    stamps[30] = stamps[29] - 0.001
    cell.reset()
    for number, (moment, stamp) in enumerate(zip(moments, stamps, strict=True)):
        # The joint states end before that, so a fresh start would name the robots the other way round.
        states = {"b": dict(zip(names, moment.positions[0], strict=True))} if number < 25 else None
        poses = cell.estimate("", moment.depth, simulator.cameras[0], stamp, states)
        found.append(tuple(which(pose, simulator, moment) for pose in poses.values()))
    assert set(found[20:]) == {(1, 0)}


def without_left(pair, depth):
    simulator, moments = pair
    columns = simulator.cameras[0].project(np.vstack([simulator.keypoints(m.seconds)[0] for m in moments[:20]]))[:, 0]
    depth = depth.copy()
    depth[:, : int(columns.max()) + 35] = 500
    return depth


def test_one_of_two_is_not_named_by_a_guess_but_keeps_a_name_that_it_has(pair):
    found, poses = follow(plain_cell(), pair, spoil=lambda _, depth: without_left(pair, depth))
    assert set(found) == {(None, None)} and "unidentified" in {pose.reason for pose in poses.values()}
    found, _ = follow(plain_cell(), pair, spoil=lambda n, depth: without_left(pair, depth) if 5 < n < 20 else depth)
    assert set(found[6:20]) == {(None, 1)} and found[-1] == (0, 1)


@pytest.mark.parametrize("meant", [0, 1])
def test_without_a_cell_the_second_robot_is_reported_and_joint_states_choose(pair, xarm_estimator, meant):
    (simulator, moments), cell = pair, Cell.of(xarm_estimator)
    for moment in moments[:3]:
        states = {"": dict(zip(cell.robots[0].kinematics.variables, moment.positions[meant], strict=True))}
        (pose,) = cell.estimate("", moment.depth, simulator.cameras[0], moment.seconds, states).values()
        assert which(pose, simulator, moment) == meant and not pose.encoders_used.any()
    np.testing.assert_allclose(pose.other_robot, simulator.camera_from_base(0, 1 - meant)[:3, 3], atol=0.03)


def test_a_known_twin_is_not_taken_while_the_followed_robot_is_hidden(pair, xarm_estimator):
    (simulator, moments), cell = pair, Cell.of(xarm_estimator)
    states = {"": dict(zip(cell.robots[0].kinematics.variables, moments[0].positions[0], strict=True))}
    found = []
    for number in range(22):
        moment = simulator.shoot(0, 0)
        depth = without_left(pair, moment.depth) if 1 < number < 16 else moment.depth
        (pose,) = cell.estimate("", depth, simulator.cameras[0], number / 5, states).values()
        found.append(pose.reason or which(pose, simulator, moment))
    assert set(found[2:16]) == {"lost"} and found[0] == found[-1] == 0


def test_robots_of_two_kinds(xarm7):
    ur5 = Estimator("ur5", device="cpu").robot
    simulator = CellSimulator([ur5, xarm7], ["kinect2"], [30], seed=1)
    cell = Cell({"robots": {"a": {"model": "xarm7"}, "b": {"model": "ur5"}}}, device="cpu")
    for moment in simulator.film(15):
        poses = cell.estimate("", moment.depth, simulator.cameras[0], moment.seconds)
    for pose, truth in zip(poses.values(), simulator.keypoints(moment.seconds)[::-1], strict=True):
        assert pose.known.mean() > 0.8 and np.nanmax(abs(pose.keypoints - truth)) < 0.01
