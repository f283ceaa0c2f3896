from dataclasses import replace

import numpy as np
import pytest
from rig import CAMERA, FRONT, SIDE, Rig, box, limb, xarm

from dspdh_ros import Pose, Status
from dspdh_ros.geometry import apply, rigid
from dspdh_ros.safety.clearance import Limit
from dspdh_ros.simulation.props import Props


@pytest.fixture(scope="module")
def scene():
    return Rig().learn().monitor.scene


@pytest.fixture
def rig(scene):
    rig = Rig()
    rig.monitor.scene = scene
    return rig


def from_the_right(rig, gap):
    """A forearm that points at the flange, across the line of sight."""
    tip = rig.flange + (0.08 + gap, 0, 0.05)
    return limb(tip + (0.6, 0, 0), tip)


def test_an_empty_cell_is_limited_by_the_edge_of_the_view(rig):
    rig.moving = True
    found = [rig.look().clearance for _ in range(10)]
    assert all(0.3 < c.distance < 0.8 and c.limit == "view_edge" and c.seen == np.inf for c in found)
    u, v = CAMERA.project(found[0].point[None])[0]
    assert min(u, v, CAMERA.width - 1 - u, CAMERA.height - 1 - v) < 0.5


def test_it_is_infinite_only_where_the_view_covers_the_whole_limit(rig, scene):
    rig.restart(max_clearance=0.25)
    rig.monitor.scene = scene
    assert rig.look().clearance.distance == np.inf


@pytest.mark.parametrize("gap", [0.3, 0.15, 0.06])
def test_a_hand_in_plain_sight_is_measured_and_never_fades(rig, gap):
    hand = from_the_right(rig, gap)
    found, truth = [rig.look(hand).clearance for _ in range(8)][-1], rig.truth(hand)
    assert truth - 0.03 < found.distance < truth and found.seen == pytest.approx(truth, abs=0.015)
    assert found.limit is Limit.SEEN and found.link in ("link5", "link6", "link7")
    assert np.linalg.norm(found.point - found.robot_point) == pytest.approx(truth, abs=0.02)


def test_a_person_who_returns_no_depth_is_not_free_space(rig):
    hand = from_the_right(rig, 0.15)
    found = rig.look(dark=[hand]).clearance
    assert 0.08 < found.distance < rig.truth(hand) and (found.limit, found.seen) == ("no_readings", np.inf)


@pytest.mark.parametrize("readings", [0, 10, None])
def test_a_part_covered_lens_hides_what_is_behind_it(rig, readings):
    hand = from_the_right(rig, 0.15)
    depth, poses = rig.shoot(hand)
    left = int(CAMERA.project(apply(rig.views[0], rig.flange + (0.17, 0, 0))[None])[0, 0])
    depth[:, left:] = rig.rng.integers(0, 900, depth[:, left:].shape) if readings is None else readings
    assert 0.05 < rig.look_at(depth, poses).clearance.distance < rig.truth(hand)


def test_scattered_holes_and_those_on_the_robot_do_not_count(rig):
    depth, poses = rig.shoot()
    depth[(rig.rng.random(depth.shape) < 0.1) | np.isin(rig.clean.instance, (3, 4))] = 0
    assert rig.look_at(depth, poses).clearance.distance > 0.3


def test_the_space_behind_a_new_board_is_not_free(rig):
    hand, board = from_the_right(rig, 0.15), box((0.6, -1.0, 0.3), 0.5, 0.2, 0.01)
    found = rig.look(hand, board).clearance
    assert found.distance < rig.truth(hand) and found.limit == "hidden" and found.seen > 0.5


def test_an_arm_along_the_line_of_sight_may_be_longer_than_it_looks(rig):
    tip = rig.flange + (0.2, 0, 0.05)
    arm = limb(tip + 0.4 * (FRONT - tip), tip)
    found = rig.look(arm).clearance
    assert 0.05 < found.distance < rig.truth(arm) < found.seen


def test_the_reading_does_not_rise_as_a_hand_goes_behind_the_arm(rig):
    for x in np.linspace(-0.3, 0, 7):
        arm = limb((x - 0.6, 0.5, 0.15), (x, 0.13, 0.15), radius=0.03)
        found = rig.look(arm).clearance
        assert found.distance < rig.truth(arm)
    assert found.limit == "hidden" and rig.look().clearance.distance > 0.3


def test_somebody_far_behind_the_robot_cannot_reach_it(rig):
    found = rig.look(box((-0.2, 1.45, 0), 0.6, 0.25, 0.05)).clearance
    assert 0.15 < found.distance < 0.35 and found.limit == "hidden"


def test_a_thing_that_goes_wholly_behind_the_robot_counts_until_it_comes_out(rig):
    path, readings = [*np.linspace(-0.25, -0.02, 12), *[-0.02] * 5, *np.linspace(-0.02, -0.4, 12)], []
    for x in path:
        ball = Props()
        ball.ball((x, 0.14, 0.1), 0.04)
        readings.append(rig.look(ball).clearance)
        assert readings[-1].distance < rig.truth(ball)
    assert readings[15].seen == np.inf and readings[-1].distance > 0.25


def test_a_hand_that_goes_behind_a_fixed_screen_still_counts():
    rig = Rig()
    rig.room.append(box((0.7, -0.3, 0), 0.7, 0.16, 0.01))
    hand = from_the_right(rig.learn(), 0.12)
    found = rig.look(hand).clearance
    assert found.distance < rig.truth(hand) < found.seen - 0.1
    assert rig.look().clearance.distance > 0.3


def test_a_hand_wholly_inside_the_margin_is_noticed_and_not_filtered_out(rig):
    hand = box((0, -0.075, 0.06), 0.08, 0.03, 0.012)
    look = rig.look(hand)
    pixels = rig.clean.instance == rig.clean.instance.max()
    assert rig.truth(hand) < 0.02 and (look.clearance.distance, look.clearance.limit) == (0, "seen")
    assert (look.mask[pixels] == 0).mean() > 0.9 and (look.mask[np.isin(rig.clean.instance, (3, 4, 5))] > 0).all()


def test_a_robot_that_leaves_the_image_has_no_clearance():
    rig = Rig(camera=replace(CAMERA, width=135)).learn()
    found = rig.look().clearance
    assert (found.distance, found.limit) == (0, "view_edge")


def test_a_frozen_image_loses_clearance_at_once_and_soon_has_none(rig):
    depth, poses = rig.shoot()
    found = [rig.monitor.look(depth, CAMERA, replace(poses[0], stamp=frame / 30)).clearance for frame in range(9)]
    assert found[3].distance == pytest.approx(found[0].distance - 0.2)
    assert np.isnan(found[-1].distance) and found[-1].reason == "frozen"


def test_a_noise_free_camera_before_a_robot_at_rest_is_usable():
    rig = Rig(noise=0).learn(moving=False)
    assert all(rig.look().clearance.distance > 0.3 for _ in range(10))
    assert rig.look(from_the_right(rig, 0.1)).clearance.distance < 0.11


def test_a_hidden_base_is_taken_to_be_where_it_was_but_a_lost_wrist_is_not(rig):
    whole, found = rig.look().clearance, []
    for lost in (slice(0, 2), slice(6, None)):
        depth, (pose,) = rig.shoot()
        pose.fitted_poses[lost] = np.nan
        found.append(rig.look_at(depth, [pose]).clearance)
    assert found[0].distance == pytest.approx(whole.distance) and found[1].reason == "robot_not_whole"


def test_an_elbow_that_is_lost_for_a_moment_costs_clearance_and_then_ends_it(rig):
    whole, found = rig.look().clearance.distance, []
    for _ in range(3):
        depth, (pose,) = rig.shoot()
        pose.fitted_poses[3] = np.nan
        found.append(rig.look_at(depth, [pose]).clearance.distance)
    assert found == pytest.approx([whole - 0.062, whole - 0.128, np.nan], abs=0.002, nan_ok=True)


def test_a_second_camera_shrinks_the_hidden_space_until_it_stops():
    rig, board = Rig(eyes=(FRONT, SIDE)).learn(frames=12), box((0.25, -0.8, 0.2), 0.6, 0.3, 0.01)
    alone = rig.look(board).clearance
    rig.look(board, index=1).clearances  # noqa: B018
    together = rig.look(board).clearance
    assert (alone.distance, alone.limit) == (0, "hidden") and together.distance > 0.3
    hand = limb((0.2, -0.7, 0.4), (0.2, -0.25, 0.4))
    found = [rig.look(board, hand, index=index).clearance for index in (1, 0)][-1]
    assert rig.truth(hand) - 0.1 < found.distance < rig.truth(hand)
    assert found.seen == pytest.approx(rig.truth(hand), abs=0.02)
    rig.time += 0.3
    assert rig.look(board).clearance.distance == 0


def test_a_hole_in_one_camera_proves_nothing_to_the_other():
    rig, board = Rig(eyes=(FRONT, SIDE)).learn(frames=12), box((0.25, -0.8, 0.2), 0.6, 0.3, 0.01)
    hand = limb((0.2, -0.7, 0.4), (0.2, -0.25, 0.4))
    found = [rig.look(board, dark=[hand], index=index).clearance for index in (1, 0)][-1]
    assert 0 < found.distance < rig.truth(hand)


def test_each_robot_is_left_out_of_the_image_the_scene_and_the_others_clearance():
    rig = Rig(bases=((0.15, 0, 0), (-0.45, 0.2, 0))).learn()
    look, robots = rig.look(), (rig.clean.instance >= 0) & (rig.clean.instance < 18)
    assert (look.mask[robots] > 0).all() and not len(rig.monitor.learnt_points())
    assert all(found.distance > 0.25 and found.seen == np.inf for found in look.clearances)
    hand = from_the_right(rig, 0.1)
    first, second = rig.look(hand).clearances
    assert first.distance < 0.11 and second.seen == pytest.approx(rig.truth(hand, 1), abs=0.02)
    depth, poses = rig.shoot()
    first, second = rig.look_at(depth, [poses[0], Pose.unknown(xarm(), Status.NO_ROBOT)]).clearances
    assert first.seen < 0.3 and second.reason == "robot_not_whole"


def test_each_missing_clearance_has_its_reason(rig):
    depth, poses = rig.shoot()
    assert rig.monitor.look(depth, replace(CAMERA, fx=181.0), poses[0]).clearance.reason == "scene_of_other_camera"
    rig.views[0] = rigid((0, 0.04, 0)) @ rig.views[0]
    assert rig.look().clearance.reason == "scene_moved"
    rig.restart()
    assert rig.look().clearance.reason == "no_scene"
    rig.monitor.start_learning()
    found = rig.look().clearance
    assert found.reason == "learning" and np.isnan([found.distance, found.seen]).all()


@pytest.mark.parametrize("width", [220, 300])
def test_the_view_ends_at_a_band_that_the_sensor_never_reads(width):
    rig = Rig(camera=replace(CAMERA, width=width))

    def look():
        depth, poses = rig.shoot()
        depth[:, 200:] = 0
        return rig.look_at(depth, poses)

    for _ in range(8):
        rig.monitor.learn(look())
    rig.monitor.finish_learning()
    assert CAMERA.project(look().clearance.point[None])[0, 0] == pytest.approx(200, abs=1.5)


def test_a_dark_person_may_reach_across_a_background_that_is_out_of_range():
    rig = Rig()
    rig.room = rig.room[:1]
    assert rig.learn().look().clearance.distance > 0.3
    arm = limb((0.9, 0, 0.75), (0.45, 0, 0.75))
    assert rig.look(dark=[arm, box((0.9, 0, 0), 0.8, 0.1, 0.1)]).clearance.distance < rig.truth(arm)


def test_a_camera_that_a_dark_hand_is_invisible_to_does_not_overrule_one_that_sees_its_hole():
    rig = Rig(eyes=((0.3, -1.7, 0.3), (1.2, 0.1, 1.9)))
    rig.room = rig.room[:1]
    hand = from_the_right(rig.learn(frames=12), 0.15)
    alone, _, together = (rig.look(dark=[hand], index=index).clearance for index in (0, 1, 0))
    assert together.distance < rig.truth(hand) < alone.distance


def test_the_clearance_is_steady_between_a_wide_view_and_a_narrow_one():
    rig = Rig(eyes=((0.3, -2.4, 0.9), (1.3, 0.1, 0.7))).learn(frames=12)
    wide, narrow, wide_again = (rig.look(index=index).clearance.distance for index in (0, 1, 0))
    assert wide_again >= wide - 0.001 and narrow > wide - 0.04
