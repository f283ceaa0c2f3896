"""The monitor behind the real estimator, as the API's page uses it."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from scipy.spatial import KDTree

from dspdh_ros import Cell, DspdhError, EncoderCheck, Monitor
from dspdh_ros.geometry import apply, rigid
from dspdh_ros.robot.mesh import BOX
from dspdh_ros.safety.fixed_scene import FixedScene
from dspdh_ros.safety.grid import full_grid
from dspdh_ros.simulation.cell import CellSimulator
from dspdh_ros.simulation.props import Props
from dspdh_ros.simulation.simulator import Simulator


class Workplace:
    """A robot at work, watched frame by frame."""

    def __init__(self, estimator, seed=10, device="kinect2", **settings):
        self.estimator, self.monitor = estimator, Monitor(estimator, **settings)
        self.simulator, self.time = Simulator(estimator.robot, device, seed), 0.0
        self.sensor, self.scenes = self.simulator.sensor(), self.simulator.at_work()
        self.samples = estimator.robot.surface.sample(100_000)

    def look(self, change=lambda scene: scene):
        self.time += 1 / 30
        self.moment = self.simulator.shoot(self.time, change(next(self.scenes)), self.sensor)
        depth, camera = self.moment.depth, self.simulator.camera
        return self.monitor.look(depth, camera, self.estimator.estimate(depth, camera, self.time))

    def learn(self, frames=30):
        for _ in range(frames):
            self.monitor.learn(self.look())
        return self.monitor.finish_learning()

    def skin(self):
        return KDTree(apply(self.simulator.world.link_poses(self.moment.scene)[self.samples[1]], self.samples[0]))

    def points(self, depth):
        return np.dstack([full_grid(self.simulator.camera).rays, np.ones_like(depth)]) * depth[..., None]


def with_hand(cell, gap):
    """A forearm that reaches for an elbow from the camera's side."""

    def change(scene):
        elbow = cell.simulator.robot.locate(cell.simulator.robot.kinematics.forward(scene.positions))[3]
        way = np.linalg.inv(scene.camera_from_base)[:3, 3] * (0.1, 0.1, 0) + (0, 0, 1)
        way, arm = way / np.linalg.norm(way), Props()
        arm.limb([elbow + way * (gap + 0.5), elbow + way * (gap + 0.12)], 0.04)
        return scene.with_props(arm)

    return change


@pytest.mark.slow
def test_the_filter_removes_the_robot_and_keeps_the_rest(estimator):
    cell = Workplace(estimator)
    for _ in range(3):
        look = [cell.look() for _ in range(5)][-1]
        read, clean = look.depth > 0, cell.moment.clean
        robot = read & (clean.instance >= 0) & (clean.instance < len(cell.moment.scene.links))
        far = read & (cell.skin().query(cell.points(clean.depth), distance_upper_bound=0.1)[0] > 0.1)
        assert (look.filtered[robot] == 0).mean() > 0.99 and (look.filtered == look.depth)[far].mean() > 0.99
    floats = cell.monitor.look(look.depth / 1000, look.camera, look.pose).filtered
    assert floats.dtype == np.float32 and np.isnan(floats[look.mask > 0]).mean() > 0.999


@pytest.mark.slow
def test_nothing_is_removed_and_nothing_is_clear_while_the_pose_is_not_known(estimator):
    cell = Workplace(estimator)
    assert np.isnan((look := cell.look()).clearance.distance) and look.clearance.reason == "no_scene"
    cell.learn(10)
    look = cell.look(lambda scene: replace(scene, links=scene.links[:0]))
    assert not look.mask.any() and np.array_equal(look.filtered, look.depth)
    assert np.isnan(look.clearance.distance) and look.clearance.reason == "robot_not_whole"


@pytest.mark.slow
def test_an_empty_cell_is_clear_and_a_hand_is_measured_and_never_fades(estimator):
    cell = Workplace(estimator)
    cell.learn()
    found = [cell.look().clearance for _ in range(90)]
    assert np.mean([clearance.seen == np.inf and clearance.distance > 0.1 for clearance in found]) > 0.9
    for gap in (0.4, 0.25, *[0.12] * 20):
        found, clean = cell.look(with_hand(cell, gap)).clearance, cell.moment.clean
        hand = clean.instance >= len(cell.moment.scene.links) + len(cell.moment.scene.shapes) - 2
        truth = cell.skin().query(cell.points(clean.depth)[hand])[0].min()
        assert found.seen == pytest.approx(truth, abs=0.02) and found.distance < truth
        assert found.link in cell.simulator.robot.kinematics.links
    assert cell.look(with_hand(cell, -0.06)).clearance.distance == 0


@pytest.mark.slow
def test_a_saved_scene_serves_again_until_the_camera_moves(estimator, tmp_path):
    cell = Workplace(estimator)
    cell.learn(15).save(tmp_path / "scene")
    cell.monitor = Monitor(estimator, scene=tmp_path / "scene")
    assert cell.look().clearance.seen == np.inf
    moved = cell.look(lambda scene: replace(scene, camera_from_base=rigid((0, 0.04, 0)) @ scene.camera_from_base))
    assert np.isnan(moved.clearance.distance) and moved.clearance.reason == "scene_moved"
    (tmp_path / "scene").write_bytes((tmp_path / "scene").read_bytes()[:500])
    with pytest.raises(DspdhError, match="learn it again"):
        FixedScene.load(tmp_path / "scene")


@pytest.mark.slow
def test_an_attached_payload_is_part_of_the_robot(estimator, tmp_path):
    (tmp_path / "tool.yaml").write_text(
        "attachments:\n- {link: torso, box: [0.3, 0.2, 0.2], xyz: [0, 0, 1.15], rpy: [0, 0, 0]}"
    )
    payload = Props()
    payload.upright(BOX, (0, 0, 1.05), 0.2, 0.15, 0.1)
    for settings, removed in (({}, False), ({"attachments": tmp_path / "tool.yaml"}, True)):
        cell = Workplace(estimator.fork(), **settings)
        cell.learn(10)
        look = cell.look(lambda scene: scene.with_props(payload))
        box = (cell.moment.clean.instance == cell.moment.clean.instance.max()) & (look.depth > 0)
        assert (look.mask[box] > 0).mean() == pytest.approx(float(removed), abs=0.02)
        assert np.isinf(look.clearance.seen) == removed


@pytest.mark.slow
def test_an_encoder_fault_is_flagged_within_half_a_second_and_a_sound_robot_is_not(estimator, baxter):
    simulator, check, joint = (
        Simulator(baxter, seed=10),
        EncoderCheck(baxter),
        baxter.kinematics.variables.index("left_e1"),
    )
    warnings = []
    for frame, moment in enumerate(islice(simulator.film("moving", None), 60)):
        encoders = moment.scene.positions + np.radians(10) * (frame >= 45) * (np.arange(17) == joint)
        warnings.append(check.update(estimator.estimate(moment.depth, simulator.camera, moment.seconds), encoders))
    assert not any(warnings[:45]) and list(warnings[-1]) == ["left_e1"]
    assert float(warnings[-1]["left_e1"].split()[3]) == pytest.approx(-10, abs=2)


@pytest.mark.slow
def test_a_cell_is_watched_by_the_names_of_its_cameras_and_robots(xarm7):
    cameras, robots = ("front", "side"), {"left": {"model": "xarm7"}, "right": {"model": "xarm7"}}
    cell = Cell({"cameras": {name: {"depth_topic": name} for name in cameras}, "robots": robots}, device="cpu")
    monitor, simulator, found = Monitor(cell), CellSimulator([xarm7] * 2, ["kinect2"] * 2, [30, 30], 1), []
    for moment in simulator.film(35):
        name, camera = cameras[moment.camera], simulator.cameras[moment.camera]
        cell.estimate(name, moment.depth, camera, moment.seconds)
        look = monitor.look(moment.depth, camera, name)
        if moment.seconds < 0.9:
            monitor.learn(look)
        elif monitor.scene:
            found += look.clearances
        else:
            monitor.finish_learning()
    assert np.mean([clearance.distance >= 0 and clearance.seen == np.inf for clearance in found]) > 0.9
    monitor.attach("part", {"link": "link7", "sphere": 0.05}, "right")
    assert (monitor.attached("left"), monitor.attached("right")) == ([], ["part"]) and "near right" in monitor.summary
    with pytest.raises(DspdhError, match="a camera's name: front, side"):
        monitor.look(moment.depth, camera, look.pose)
