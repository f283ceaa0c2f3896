import cv2
import numpy as np
import pytest
from support import dspdh, write_arm

from dspdh_ros.outputs.overlay import TRUTH
from dspdh_ros.settings import PROTOCOLS, SIMULATED_CAMERAS
from dspdh_ros.simulation import augment
from dspdh_ros.simulation.sensor import SENSORS, random_sensor, sense
from dspdh_ros.simulation.simulator import CAMERAS, Simulator


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_seed_fixes_the_frames(xarm7, protocol):
    a, b, other = ([m.depth for m in Simulator(xarm7, "kinect1_qvga", seed).film(protocol, 2)] for seed in (1, 1, 2))
    assert np.array_equal(a, b) and not np.array_equal(a, other)


def test_the_command_line_knows_every_camera():
    assert set(CAMERAS) == set(SIMULATED_CAMERAS)


def test_training_scenes_keep_the_limits_and_sometimes_lack_the_robot(xarm7):
    world = Simulator(xarm7).world
    rng = np.random.default_rng(0)
    scenes = [world.random_scene(rng) for _ in range(300)]
    positions = np.array([scene.positions for scene in scenes])
    assert (positions >= xarm7.kinematics.lower).all() and (positions <= xarm7.kinematics.upper).all()
    assert 0.02 < np.mean([not len(scene.links) for scene in scenes]) < 0.13
    assert np.mean([world.motion.is_free(row) for row in positions]) > 0.98


@pytest.mark.parametrize("kind", SENSORS)
def test_each_sensor_is_noisy_but_unbiased_and_only_stereo_swells(kind):
    rng = np.random.default_rng(0)
    clean = np.full((120, 160), 3, np.float32)
    clean[40:80, 60:100] = 1.5
    readings = np.array(
        [sense(clean, np.zeros(clean.shape, np.int16), 600, random_sensor(rng, kind), rng) for _ in range(30)]
    )
    inside = readings[:, 50:70, 70:90]
    assert abs(inside[inside > 0].mean() - 1.5) < 0.005 and inside[inside > 0].std() > 0.0005
    assert ((abs(readings - 1.5) < 0.1).sum((1, 2)).mean() > 1.2 * 40 * 40) == kind.endswith("stereo")


def test_the_papers_augmentation_moves_cloud_and_joints_together(film):
    simulator, (moment, *_) = film
    rows, columns = np.nonzero(moment.clean.instance == 3)
    pixel = np.array([[np.median(columns), np.median(rows)]])
    point = np.append(simulator.camera.rays(pixel), 1)[None] * moment.clean.depth[int(pixel[0, 1]), int(pixel[0, 0])]
    depth, moved = augment.move_cloud(moment.clean.depth, point, simulator.camera, np.random.default_rng(4))
    u, v = simulator.camera.project(moved)[0].round().astype(int)
    assert np.linalg.norm(moved - point) > 0.02 and abs(depth[v, u] - moved[0, 2]) < 0.01


def test_simba_has_three_anchors_and_moves_one_arm_or_both(baxter):
    scenes = [scene for (_, scene, _), _ in zip(Simulator(baxter)._simba(), range(900), strict=False)]
    eyes = np.array([np.linalg.inv(scene.camera_from_base)[:3, 3] for scene in scenes[::100]]).reshape(3, 3, 3)
    assert (eyes[:, 1, 1] > 1).all() and (eyes[:, 2, 1] < -1).all() and (abs(eyes[:, 0, 1]) < 0.9).all()
    travel = np.ptp(np.array([scene.positions for scene in scenes]).reshape(9, 100, -1), axis=1)
    assert [(row[1:8].any(), row[9:16].any()) for row in travel[::3]] == [(True, False), (False, True), (True, True)]


def test_a_contact_sheet_from_a_bare_urdf(tmp_path):
    assert (
        dspdh("simulate", write_arm(tmp_path), "--protocol", "hard", "--frames", 16, "--sheet", tmp_path / "s.png") == 0
    )
    sheet = cv2.imread(str(tmp_path / "s.png"))
    assert sheet.shape == (4 * 318, 4 * 384, 3)
    # The skeleton's thin lines blend with the depth. A few scenes have no robot.
    skeleton = (abs(sheet.astype(int) - TRUTH[::-1]) < 40).all(2)
    assert skeleton.reshape(4, 318, 4, 384).any((1, 3)).sum() >= 12
