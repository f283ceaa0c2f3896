from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.distance import pdist

from dspdh_ros import Camera
from dspdh_ros.detection.oriented_points import robot_points, scene_points
from dspdh_ros.detection.point_pairs import find_candidates
from dspdh_ros.geometry import apply, rotation_between
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.simulation.invented import invent_arm
from dspdh_ros.simulation.simulator import Simulator

CAMERA = Camera(320, 240, 230, 230, 159.5, 119.5)


def is_near(candidate, truth, metres=0.05):
    pose = candidate.camera_from_base
    return np.linalg.norm(pose[:3, 3] - truth[:3, 3]) < metres and np.linalg.norm(rotation_between(pose, truth)) < 0.18


def rays(camera):
    return camera.rays(np.indices((camera.width, camera.height)).T.reshape(-1, 2)).reshape(camera.height, -1, 2)


@pytest.mark.parametrize(("device", "protocol"), [("realsense_aligned", "stills"), ("kinect2", "anywhere")])
def test_a_leading_candidate_is_the_true_pose(xarm7, device, protocol):
    simulator = Simulator(xarm7, device, seed=3, parallel=False)
    for moment in simulator.film(protocol, 3):
        candidates = find_candidates(xarm7, moment.scene.positions, DepthImage.of(moment.depth, simulator.camera))
        assert any(is_near(candidate, moment.scene.camera_from_base) for candidate in candidates[:3])


@pytest.mark.parametrize("factor", [0.3, 3.0])
def test_the_robots_size_does_not_matter(factor):
    robot = invent_arm(np.random.default_rng(1))
    simulator = Simulator(robot, seed=1, parallel=False)
    moment = next(simulator.film("stills", 1))
    joints = []
    for joint in robot.kinematics.joints:
        origin = np.array(joint.parent_from_child)
        origin[:3, 3] *= factor
        joints.append(replace(joint, parent_from_child=origin.tolist()))
    surface = robot.surface._replace(vertices=robot.surface.vertices * np.float32(factor))
    scaled = replace(robot, kinematics=type(robot.kinematics)(joints), surface=surface)
    truth = moment.scene.camera_from_base.copy()
    truth[:3, 3] *= factor
    candidates = find_candidates(
        scaled,
        moment.scene.positions,
        DepthImage.of((moment.depth * factor / 1000).astype(np.float32), simulator.camera),
    )
    assert any(is_near(candidate, truth, 0.05 * factor) for candidate in candidates[:3])


def test_candidates_are_ranked_rigid_and_distinct_through_a_distorting_lens(xarm7):
    simulator = Simulator(xarm7, seed=4, parallel=False)
    moment, lens = next(simulator.film("stills", 1)), replace(simulator.camera, distortion=(0.3, 0.0, 0.0, 0.0))
    lookup = (rays(lens) * lens.fx + (lens.cx, lens.cy)).astype(np.float32)
    depth = cv2.remap(moment.depth, lookup, None, cv2.INTER_NEAREST)
    candidates = find_candidates(xarm7, moment.scene.positions, DepthImage.of(depth, lens), count=12)
    poses, scores = map(np.array, zip(*candidates, strict=True))
    assert len(poses) == 12 and (np.diff(scores) <= 0).all() and is_near(candidates[0], moment.scene.camera_from_base)
    np.testing.assert_allclose(poses[:, :3, :3] @ poses[:, :3, :3].transpose(0, 2, 1), [np.eye(3)] * 12, atol=1e-9)
    points = xarm7.locate(xarm7.kinematics.forward(moment.scene.positions))
    assert pdist([apply(pose, points).ravel() for pose in poses]).min() > 0.02


@pytest.mark.parametrize("value", [0.0, np.nan, 1.5])
def test_a_blank_image_or_a_bare_wall_has_no_likely_candidate(xarm7, value):
    candidates = find_candidates(xarm7, np.zeros(7), DepthImage.of(np.full((240, 320), value, np.float32), CAMERA))
    assert all(candidate.score < 0.4 for candidate in candidates) and (value > 0 or not candidates)


def test_unknown_joint_positions_are_refused(xarm7):
    with pytest.raises(ValueError, match="every joint"):
        find_candidates(xarm7, np.full(7, np.nan), DepthImage.of(np.ones((240, 320), np.float32), CAMERA))


def test_a_ball_before_a_wall_gives_points_with_its_normals():
    centre, directions = np.array([0.3, 0.1, 1.2]), np.dstack([rays(CAMERA), np.ones((240, 320))])
    a, b = (directions**2).sum(2), directions @ centre
    inside = b * b - a * (centre @ centre - 0.08**2)
    depth = np.where(inside > 0, (b - np.sqrt(abs(inside))) / a, 2).astype(np.float32)
    points, normals = scene_points(depth, CAMERA, 0.03)
    ball = points[:, 2] < 1.5
    assert ball.sum() > 25 and (~ball).sum() < 400  # the wall fills 6,000 voxels
    outwards = (points - centre)[ball] / np.linalg.norm((points - centre)[ball], axis=1, keepdims=True)
    assert np.median((normals[ball] * outwards).sum(1)) > 0.97


def test_the_robots_normals_point_outwards_whatever_the_winding(xarm7):
    inside_out = replace(xarm7, surface=xarm7.surface._replace(faces=xarm7.surface.faces[:, ::-1].copy()))
    (points, normals), _, spacing = robot_points(inside_out, np.zeros(7))
    foot = (points[:, 2] > 0.05) & (points[:, 2] < 0.12) & (points[:, 0] < 0.07)
    assert 0.02 < spacing < 0.05 and ((normals * points)[foot, :2].sum(1) > 0).mean() > 0.95
