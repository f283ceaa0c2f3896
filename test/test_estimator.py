from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from support import all_errors, errors, track

from dspdh_ros import Camera, DspdhError, Estimator
from dspdh_ros.geometry import rigid, rotation_between
from dspdh_ros.robot.raster import render
from dspdh_ros.simulation.props import Props, add_person
from dspdh_ros.simulation.simulator import Simulator


@pytest.fixture(scope="module")
def network():
    return Estimator(keypoints_only=True, device="cpu")


def test_the_network_alone_finds_the_joints(network, film):
    found = all_errors(poses := track(network, *film), *film)
    assert np.nanmean(found) < 0.015 and np.isfinite(found).mean() > 0.95
    assert np.isnan(poses[0].joint_positions).all() and np.isnan(poses[0].link_poses).all()


def test_tracking_gives_a_rigid_robot_with_angles_and_does_not_lag(estimator, film):
    simulator, moments = film
    found = all_errors(poses := track(estimator, *film), *film)
    assert np.nanmean(found) < 0.003 and np.isfinite(found).mean() > 0.97
    angles = np.array(
        [pose.joint_positions - moment.scene.positions for pose, moment in zip(poses, moments, strict=True)]
    )
    assert np.nanmean(abs(angles)) < np.radians(1) and np.isfinite(angles).mean() > 0.55
    assert np.nanmean(found) < np.nanmean(all_errors(poses[1:], simulator, moments[:-1]))
    truth = simulator.world.link_poses(moments[-1].scene)
    turned = np.flatnonzero(np.isfinite(poses[-1].link_poses[:, 0, 0]))
    assert len(turned) > 20
    assert max(np.linalg.norm(rotation_between(poses[-1].link_poses[link], truth[link])) for link in turned) < 0.2


def test_a_wrist_roll_is_not_known_and_neither_is_the_wrists_orientation(estimator, film):
    pose = track(estimator, *film)[-1]
    wrist = pose.link_poses[pose.link_names.index("left_wrist")]
    assert np.isnan(pose.joint_positions[pose.joint_names.index("left_w2")])
    assert np.isnan(wrist[:3, :3]).all() and np.isfinite(wrist[:3, 3]).all()


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_camera_on_its_side_or_upside_down_gives_the_right_pose(estimator, film, turns):
    simulator, (moment, following, *_) = film
    (height, width), turn = np.rot90(moment.depth, turns).shape, rigid((0, 0, -turns * np.pi / 2))[:3, :3]
    camera = Camera(width, height, 365, 365, (width - 1) / 2, (height - 1) / 2)
    for shot in (moment, following):
        pose = estimator.estimate(np.rot90(shot.depth, turns), camera, shot.seconds)
        assert pose.known.sum() >= 14 and pose.quarter_turns == 4 - turns
        assert np.nanmax(errors(replace(pose, keypoints=pose.keypoints @ turn), simulator, shot)) < 0.02


def test_a_distorting_lens_gives_the_same_pose(estimator, film):
    simulator, (moment, *_) = film
    lens = replace(simulator.camera, distortion=(0.25, -0.1, 0.002, 0, 0))
    rays = lens.rays(np.indices(moment.depth.shape)[::-1].reshape(2, -1).T.astype(float))
    u, v = np.round(rays * 365 + (255.5, 211.5)).astype(int).T
    bent = moment.depth[v.clip(0, 423), u.clip(0, 511)].reshape(moment.depth.shape)
    assert np.nanmean(errors(estimator.estimate(bent, lens), simulator, moment)) < 0.005


@pytest.mark.slow
def test_no_pose_in_empty_rooms_or_on_another_robot(estimator, xarm_estimator, network, baxter, xarm7):
    big, small = Simulator(baxter, seed=5), Simulator(xarm7, seed=5)
    for seeker, simulator in ((estimator, small), (xarm_estimator, big), (network, small)):
        assert {seeker.estimate(m.depth, simulator.camera).status for m in simulator.film("stills", 5)} == {"no_robot"}
    for seeker in (estimator, xarm_estimator, network):
        for depth in (next(big.film("empty", 1)).depth, np.zeros((424, 512), np.uint16)):
            pose = seeker.estimate(depth, big.camera)
            assert pose.status == "no_robot" and np.isnan(pose.keypoints).all()


@pytest.mark.parametrize("alone", [False, True])
def test_joints_outside_the_image_are_not_known(estimator, network, film, alone):
    simulator, (moment, *_) = film
    truth = simulator.world.keypoints(moment.scene)[:16]
    cut = int(np.sort(simulator.camera.project(truth)[:, 0])[-3] - 8)
    camera = replace(simulator.camera, width=cut)
    pose = (network if alone else estimator).estimate(moment.depth[:, :cut], camera)
    assert pose.known.sum() >= 8 and not (pose.known & ~camera.sees(truth)).any()


@pytest.mark.slow
def test_hard_frames_are_seldom_wrong_and_their_bounds_hold(estimator, baxter):
    simulator = Simulator(baxter, seed=11)
    moments = list(simulator.film("hard", 60))
    found = all_errors(poses := track(estimator, simulator, moments), simulator, moments)
    bounds, known = np.array([pose.uncertainty for pose in poses]), np.isfinite(found)
    assert known.mean() > 0.6 and (found[known] > 0.05).mean() < 0.005 and (found < bounds)[known].mean() > 0.9


@pytest.mark.slow
def test_a_passing_person_hides_joints_but_moves_none(estimator, baxter):
    simulator = Simulator(baxter, seed=10)
    moments = list(simulator.film("person", 105))[25:]
    found = all_errors(poses := track(estimator, simulator, moments), simulator, moments)
    assert max(np.nan_to_num([pose.hidden_share for pose in poses], nan=1)) > 0.3
    assert np.nanmax(found) < 0.05 and np.isfinite(found[-5:]).mean() > 0.9


def test_it_recovers_at_once_from_a_blackout_and_starts_afresh_on_a_jump_in_time(estimator, film):
    simulator, moments = film
    first = track(estimator, simulator, moments[:5])[0]
    for frame in range(5, 25):
        assert estimator.estimate(moments[0].depth * 0, simulator.camera, frame / 30).status == "no_robot"
    assert np.nanmean(errors(track(estimator, simulator, moments[25:26])[0], simulator, moments[25])) < 0.005
    for stamp in (0.0, 100.0):
        np.testing.assert_array_equal(
            estimator.estimate(moments[0].depth, simulator.camera, stamp).keypoints, first.keypoints
        )


def test_the_base_settles_and_a_knock_is_noticed_and_followed(estimator, film):
    simulator, moments = film
    poses = track(estimator, *film)
    assert np.std([pose.camera_from_base[:3, 3] for pose in poses[15:]], axis=0).max() < 0.0005
    assert not any(pose.camera_moved for pose in poses)
    scene = moments[-1].scene
    knocked = simulator.shoot(
        1.0, replace(scene, camera_from_base=rigid((0, 0.03, 0)) @ scene.camera_from_base), simulator.sensor()
    )
    pose = estimator.estimate(knocked.depth, simulator.camera, 1.0)
    assert pose.camera_moved and np.nanmean(errors(pose, simulator, knocked)) < 0.006


def test_a_supplied_camera_pose_settles_the_first_joint_and_a_wrong_one_is_refuted(xarm_estimator, xarm7):
    simulator = Simulator(xarm7, seed=2)
    moments = list(simulator.film("moving", 4))
    truth, free = moments[-1].scene, track(xarm_estimator, simulator, moments)[-1]
    assert np.isnan(free.joint_positions[0]) and np.isnan(free.camera_from_base[0, 0])
    assert np.linalg.eigvalsh(free.base_covariance[3:, 3:]).max() > 3
    xarm_estimator.base_from_camera = np.linalg.inv(truth.camera_from_base)  # late, as from TF
    pose = xarm_estimator.estimate(moments[-1].depth, simulator.camera, moments[-1].seconds + 0.03)
    assert abs(xarm7.kinematics.wrapped(pose.joint_positions - truth.positions)[0]) < 0.04 and not pose.camera_moved
    xarm_estimator.base_from_camera = np.linalg.inv(rigid((0.06, 0, 0)) @ truth.camera_from_base)
    pose = track(xarm_estimator, simulator, moments)[-1]
    assert pose.camera_moved and np.isnan(pose.joint_positions[0])
    assert np.nanmean(errors(pose, simulator, moments[-1])) < 0.006


def two_robots(robot, seed):
    """Frames with two robots side by side, and each one's keypoints."""
    simulator = Simulator(robot, seed=seed)
    gap, sensor, other = 0.4 * simulator.world.motion.size + 0.15, simulator.sensor(), simulator.at_work()
    for frame, (ours, theirs) in enumerate(islice(zip(simulator.at_work(), other, strict=False), 12)):
        views = [rigid(translation=(side * gap * 0.75, 0, 0.4 * gap)) @ ours.camera_from_base for side in (-1, 1)]
        scenes = [replace(ours, camera_from_base=views[0]), replace(theirs, camera_from_base=views[1])]
        depth = simulator.shoot(0, scenes[0], sensor).depth
        second = (1000 * render(robot.surface, simulator.world.link_poses(scenes[1]), simulator.camera).depth).astype(
            np.uint16
        )
        depth = np.where((second > 0) & ((second < depth) | (depth == 0)), second, depth)
        yield (
            depth,
            simulator.camera,
            frame / 30,
            [simulator.world.keypoints(scene)[: len(robot.names)] for scene in scenes],
        )


@pytest.mark.parametrize(("name", "seed"), [("baxter", 5), ("xarm7", 7)])
@pytest.mark.slow
def test_two_robots_never_blend_and_a_box_chooses(estimators, name, seed):
    frames = list(two_robots(estimators[name].robot, seed))

    def followed(estimator):
        poses = [(estimator.estimate(*frame[:3]).keypoints, frame[3]) for frame in frames]
        gaps = np.array([np.nan_to_num(np.linalg.norm(found - truths, axis=2)).max(1) for found, truths in poses])
        assert np.isfinite([found for found, _ in poses]).mean() > 0.7
        return (gaps.max(0) < 0.05).tolist()

    assert sum(followed(estimators[name].fork())) == 1
    assert followed(Estimator(name, workspace=(-5, -5, 0, 0, 5, 9))) == [True, False]
    assert followed(Estimator(name, workspace=(0, -5, 0, 5, 5, 9))) == [False, True]


def test_it_waits_for_its_own_robot_while_that_is_hidden(xarm_estimator, xarm7):
    frames = list(two_robots(xarm7, 7))
    pose = [xarm_estimator.estimate(*frame[:3]) for frame in frames[:6]][-1]
    half = np.s_[:, :256] if pose.camera_from_base[0, 3] < 0 else np.s_[:, 256:]
    for depth, camera, stamp, _ in frames[6:]:
        depth[half] = 700
        assert xarm_estimator.estimate(depth, camera, stamp).status == "no_robot"


def test_a_person_leaning_on_the_robot_does_not_pull_it(estimator, film):
    simulator, (moment, *_) = film
    elbow, someone = simulator.robot.locate(simulator.robot.kinematics.forward(moment.scene.positions))[4], Props()
    add_person(someone, np.random.default_rng(0), (elbow[0], elbow[1] - 0.2, moment.scene.floor), 0.0)
    touched = simulator.shoot(0, moment.scene.with_props(someone), simulator.sensor())
    found = errors(estimator.estimate(touched.depth, simulator.camera), simulator, touched)
    assert np.isfinite(found).sum() >= 12 and np.nanmean(found) < 0.005


@pytest.mark.parametrize(
    "settings", [{"device": "tpu"}, {"threads": 1.5}, {"workspace": (1, 2, 3)}, {"min_confidence": 2}]
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(DspdhError, match=next(iter(settings))):
        Estimator(**settings)
