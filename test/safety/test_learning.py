import json
from dataclasses import asdict

import numpy as np
import pytest
from rig import CAMERA, FRONT, SIDE, Rig, box, limb
from safetensors.numpy import save_file

from dspdh_ros import DspdhError
from dspdh_ros.geometry import apply
from dspdh_ros.safety.fixed_scene import FixedScene

HAND = limb((1.2, 0, 0.35), (0.65, 0, 0.35))
BYSTANDER = box((0.85, -0.4, 0), 0.9, 0.2, 0.1)


def test_a_passer_by_leaves_no_trace():
    rig = Rig().learn(lambda frame: [box((0.15 * frame - 1, -0.7, 0), 1, 0.2, 0.1)] * (3 < frame < 16))
    assert not len(rig.monitor.learnt_points()) and "No fixed object" in rig.monitor.summary
    assert rig.look().clearance.seen == np.inf
    assert rig.look(HAND).clearance.seen == pytest.approx(rig.truth(HAND), abs=0.015)


def test_a_bystander_is_shown_and_blinds_nothing_after_leaving():
    rig = Rig().learn(lambda frame: [BYSTANDER])
    points = apply(np.linalg.inv(rig.views[0]), rig.monitor.learnt_points())
    assert np.median(points, axis=0) == pytest.approx((0.85, -0.5, 0.5), abs=0.1)
    assert "at the right of the image" in rig.monitor.summary and "is a person" in rig.monitor.summary
    assert rig.look(HAND).clearance.distance < rig.truth(HAND)


@pytest.mark.parametrize("moving", [True, False])
def test_an_undeclared_gripper_counts_as_the_robot(moving):
    rig = Rig()
    rig.tool = box((0, 0, 0), 0.2, 0.04, 0.05)
    look = rig.learn(moving=moving).look()
    assert look.clearance.distance > 0.3 and (look.mask[rig.clean.instance == 9] > 0).all()
    assert "rides on link7" in rig.monitor.summary and [kind for kind, _ in look.outlines()] == ["tool"]
    hand = limb(rig.flange + (0.7, 0, -0.17), rig.flange + (0.16, 0, -0.17))
    assert rig.truth(hand) - 0.05 < rig.look(hand).clearance.distance < rig.truth(hand) < 0.1


def test_the_last_image_of_the_learning_is_measured_with_the_tool_that_was_learnt():
    rig = Rig()
    rig.tool = box((0, 0, 0), 0.2, 0.04, 0.05)
    for _ in range(10):
        rig.monitor.learn(look := rig.look())
    rig.monitor.finish_learning()
    assert look.clearance.distance > 0.3


def test_a_bench_that_the_flange_rests_on_is_no_tool():
    rig = Rig()
    rig.room.append(box(rig.flange * (1, 1, 0) + (0.3, 0, 0), rig.flange[2], 0.4, 0.3))
    assert rig.learn(moving=False).monitor.scene.tools == ({},)


def test_a_hand_where_a_resting_robot_hid_the_scene_is_seen_once_it_has_moved():
    rig = Rig().learn(moving=False)
    rig.moving = True
    assert all(rig.look().clearance.distance > 0.3 for _ in range(10))
    rig.time, ball = np.pi / 6 - 1 / 30, limb((0.3, 0.15, 0.5), (0.3, 0.14, 0.5), radius=0.03)
    assert rig.look(ball).clearance.seen == pytest.approx(rig.truth(ball), abs=0.03)


def test_a_long_learning_keeps_a_bounded_number_of_frames_from_all_of_it():
    rig = Rig()
    frames = [rig.shoot(*[BYSTANDER] * (frame < 4)) for frame in range(8)]
    for frame in range(400):
        rig.time += 1 / 30
        rig.monitor.learn(rig.look_at(*frames[frame % 3 + 4 * (frame > 200)]))
    assert len(rig.monitor._state.samples[0].kept) < 128
    rig.monitor.finish_learning()
    assert not len(rig.monitor.learnt_points())


def test_too_few_frames_are_refused_and_the_earlier_scene_stays():
    rig = Rig().learn(frames=8)
    scene = rig.monitor.scene
    with pytest.raises(DspdhError, match="seen in 3 frames, and 8 are needed"):
        rig.learn(frames=3)
    assert rig.monitor.scene is scene


def test_one_file_holds_every_camera_and_tool(tmp_path):
    rig = Rig(eyes=(FRONT, SIDE))
    rig.tool = box((0, 0, 0), 0.2, 0.04, 0.05)
    rig.learn(lambda frame: [BYSTANDER], frames=10).monitor.scene.save(tmp_path / "scene")
    frame, summary = rig.shoot(BYSTANDER, HAND, index=1), rig.monitor.summary
    before = rig.look_at(*frame, index=1).clearance
    rig.restart(scene=tmp_path / "scene")
    assert rig.look_at(*frame, index=1).clearance.distance == before.distance and rig.monitor.summary == summary
    with pytest.raises(DspdhError, match=r"learnt with 2 camera\(s\) and 1 robot\(s\), but there are 1 and 1"):
        Rig(scene=tmp_path / "scene")
    (tmp_path / "scene").write_bytes((tmp_path / "scene").read_bytes()[:500])
    with pytest.raises(DspdhError, match="learn it again"):
        FixedScene.load(tmp_path / "scene")


def test_a_camera_that_learnt_nothing_is_named_and_gives_no_clearance(tmp_path):
    rig = Rig(eyes=(FRONT, SIDE))
    for _ in range(8):
        rig.monitor.learn(rig.look())
    rig.monitor.finish_learning().save(tmp_path / "scene")
    rig.restart(scene=tmp_path / "scene")
    assert "Camera 2 had too few frames" in rig.monitor.summary
    assert rig.look(index=1).clearance.reason == "no_scene" and rig.look().clearance.distance > 0.3


def write_format_1(path, rig, version="1"):
    """As the first release wrote it: the nearest reading less its noise, and negative where the robot stood."""
    depth = rig.shoot()[0] / np.float32(1000)
    on_robot = (rig.clean.instance >= 0) & (rig.clean.instance < 9)
    depth = np.where(on_robot, 0.06 - depth, np.where(depth > 0, depth - 0.008, 1000)).astype(np.float32)
    header = {"format": version, "camera": json.dumps(asdict(CAMERA))}
    save_file({"depth": depth, "base": rig.views[0][:3, 3].copy()}, path, header)


def test_a_scene_of_format_1_opens_and_gives_a_lower_bound(tmp_path):
    rig = Rig()
    write_format_1(tmp_path / "old", rig)
    FixedScene.load(tmp_path / "old").save(tmp_path / "new")
    for name in ("old", "new"):
        rig.restart(scene=tmp_path / name)
        assert rig.look().clearance.distance > 0.3
        for found in (rig.look(HAND).clearance, rig.look(dark=[HAND]).clearance):
            assert rig.truth(HAND) - 0.05 < found.distance < rig.truth(HAND)


def test_a_scene_of_a_newer_format_is_refused(tmp_path):
    write_format_1(tmp_path / "scene", Rig(), "3")
    with pytest.raises(DspdhError, match="newer release"):
        FixedScene.load(tmp_path / "scene")
