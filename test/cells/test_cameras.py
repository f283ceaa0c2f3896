"""One robot before two cameras."""

import numpy as np
import pytest

from dspdh_ros import Cell, DspdhError
from dspdh_ros.geometry import rigid, rotation_between
from dspdh_ros.simulation.cell import CellSimulator

pytestmark = pytest.mark.slow
NAMES = ("front", "side")
KNOCK = rigid((0.02, 0.05, 0), (0.03, 0, 0))


@pytest.fixture(scope="module")
def loaded():
    cameras = {name: {"depth_topic": name} for name in NAMES}
    return Cell({"cameras": cameras, "robots": {"arm": {"model": "xarm7"}}}, device="cpu")


class Rehearsal:
    def __init__(self, cell, simulator):
        self.cell, self.simulator, self.moments = cell, simulator, simulator.film(None)
        cell.reset()

    def run(self, images, spoil=lambda moment: moment):
        """Each image's keypoint errors. None of those that are reported may be far outside its bound."""
        errors = []
        for moment in filter(None, (spoil(next(self.moments)) for _ in range(images))):
            camera = self.simulator.cameras[moment.camera]
            self.pose = self.cell.estimate(NAMES[moment.camera], moment.depth, camera, moment.seconds)["arm"]
            errors.append(np.linalg.norm(self.pose.keypoints - self.simulator.keypoints(moment.seconds)[0], axis=1))
            assert not (errors[-1] > 2 * self.pose.uncertainty).any()
        return np.array(errors)

    @property
    def true_pose(self):
        first, second = self.simulator.camera_from_room
        return first @ np.linalg.inv(second)

    def assert_placed(self):
        found = self.cell.camera_poses["side"]
        assert np.linalg.norm((found - self.true_pose)[:3, 3]) < 0.01
        assert np.linalg.norm(rotation_between(found, self.true_pose)) < np.radians(0.5)
        assert set(self.cell.camera_states.values()) == {"ok"}


@pytest.fixture
def rehearsal(loaded, xarm7):
    return Rehearsal(loaded, CellSimulator([xarm7], ["kinect2"] * 2, [30, 30], seed=1))


def test_cameras_of_two_kinds_and_rates_are_placed_by_the_robot(loaded, xarm7):
    rehearsal = Rehearsal(loaded, CellSimulator([xarm7], ["kinect2", "realsense"], [30, 15], seed=1))
    rehearsal.run(2)
    assert loaded.camera_poses["side"] is None and loaded.camera_states["side"] == "not_placed"
    errors = rehearsal.run(60)
    assert np.isfinite(errors).mean() > 0.95 and np.nanmean(errors) < 0.003
    rehearsal.assert_placed()


@pytest.mark.parametrize("state", ["covered", "silent"])
def test_the_other_camera_carries_on_without_the_first_which_is_named_and_taken_back(rehearsal, state):
    def spoil(moment):
        blind = moment._replace(depth=moment.depth * 0) if state == "covered" else None
        return moment if moment.camera else blind

    rehearsal.run(30)
    errors = rehearsal.run(50, spoil)
    assert np.isfinite(errors).mean() > 0.95 and np.nanmean(errors) < 0.004
    assert rehearsal.cell.camera_states == {"front": state, "side": "ok"}
    rehearsal.run(20)
    rehearsal.assert_placed()


@pytest.mark.parametrize("knocked", [0, 1])
def test_a_knocked_camera_is_named_and_placed_anew(rehearsal, knocked):
    rehearsal.run(41 + (knocked == 0))
    rehearsal.moments = (rehearsal.simulator.shoot(0.7 + n / 60, (n + knocked) % 2) for n in range(200))
    rehearsal.simulator.camera_from_room[knocked] = KNOCK @ rehearsal.simulator.camera_from_room[knocked]
    states, errors = set(), []
    for _ in range(80):
        errors += list(rehearsal.run(1))
        states |= set(rehearsal.cell.camera_states.items())
        assert np.isfinite(rehearsal.pose.joint_positions).sum() >= 2
    assert states == {("front", "ok"), ("side", "ok"), (NAMES[knocked], "knocked")}
    assert np.isfinite(errors[-10:]).mean() > 0.95 and (knocked == 0 or np.isfinite(errors)[:, :-1].mean() > 0.9)
    rehearsal.assert_placed()


def test_a_knock_of_the_only_camera_that_sees_is_not_taken_for_a_move_of_the_base(rehearsal):
    def first_covered(moment):
        return moment if moment.camera else moment._replace(depth=moment.depth * 0)

    rehearsal.run(30)
    rehearsal.run(40, first_covered)
    rehearsal.simulator.camera_from_room[1] = KNOCK @ rehearsal.simulator.camera_from_room[1]
    assert np.isnan(rehearsal.run(20, first_covered)[2:]).all() and rehearsal.pose.reason == "camera_not_placed"
    rehearsal.run(90)
    rehearsal.assert_placed()


def test_images_that_arrive_late_are_fitted_at_their_own_stamps(rehearsal):
    simulator = rehearsal.simulator
    rehearsal.moments = (simulator.shoot(0.1 + n / 60 - 0.1 * (n % 2), n % 2) for n in range(200))
    errors = rehearsal.run(100)[30:]
    assert np.isfinite(errors[:, :-1]).mean() > 0.9 and np.nanmean(errors) < 0.003
    rehearsal.assert_placed()


def test_the_delay_of_a_cameras_stamps_is_estimated_and_not_taken_for_a_turn(rehearsal):
    for moment in rehearsal.simulator.film(90):
        stamp = moment.seconds + 0.04 * moment.camera
        rehearsal.cell.estimate(NAMES[moment.camera], moment.depth, rehearsal.simulator.cameras[0], stamp)
    posterior = rehearsal.cell.tracker.trackers[0].track.posterior
    assert posterior.best[0][posterior.belief.variables.delays[1]] == pytest.approx(0.04, abs=0.015)
    rehearsal.assert_placed()


@pytest.mark.parametrize("error", [0.0, 0.5])
def test_a_supplied_pose_is_used_at_once_or_replaced_if_it_is_wrong(rehearsal, error):
    rehearsal.cell.set_camera_pose("side", rigid(translation=(error, 0, 0)) @ rehearsal.true_pose)
    rehearsal.run(2)
    assert (1 in rehearsal.cell.tracker.trackers[0].track.looks) == (error == 0)
    rehearsal.run(70)
    rehearsal.assert_placed()
    assert rehearsal.cell.tracker.rig.suggestion_error(1) == pytest.approx(error, abs=0.01)


def test_a_frozen_camera_is_refused_and_does_not_drag_the_estimate(rehearsal):
    rehearsal.run(30)
    frozen, refusals = rehearsal.simulator.shoot(0.48, 1).depth, 0
    for _ in range(50):
        try:
            rehearsal.run(1, lambda moment: moment._replace(depth=frozen) if moment.camera else moment)
        except DspdhError as error:
            refusals += "repeats one image" in str(error)
    assert refusals > 15 and rehearsal.cell.camera_states == {"front": "ok", "side": "silent"}


def test_a_camera_is_not_placed_by_a_twin_that_is_parked_alike(xarm7):
    robots = {name: {"model": "xarm7"} for name in "ab"}
    cell, simulator = (
        Cell({"cameras": dict.fromkeys(NAMES), "robots": robots}),
        CellSimulator([xarm7], ["kinect2"] * 2, [30] * 2),
    )
    for number in range(30):
        cell.estimate(NAMES[number % 2], simulator.shoot(0, number % 2).depth, simulator.cameras[0], number / 60)
    assert cell.camera_states["side"] == "not_placed"
    for number in range(120):
        cell.estimate(
            NAMES[number % 2], simulator.shoot(number / 60, number % 2).depth, simulator.cameras[0], 0.5 + number / 60
        )
    assert cell.camera_states["side"] == "ok"


def test_a_camera_on_another_clock_and_an_unknown_name_are_refused(rehearsal):
    cell, moment, camera = rehearsal.cell, next(rehearsal.moments), rehearsal.simulator.cameras[0]
    cell.estimate("front", moment.depth, camera, 100.0)
    with pytest.raises(DspdhError, match=r"37\.0 s behind.*time_offset"):
        cell.estimate("side", moment.depth, camera, 63.0)
    with pytest.raises(DspdhError, match="no camera 'back'; it has 'front', 'side'"):
        cell.estimate("back", moment.depth, camera, 100.1)
    assert cell.predict(100.03)["arm"].status == "tracking"
