"""Measures the self-filter, the clearance and the encoder check on seeded, simulated cells.

In each cell the scene is learnt while somebody walks past. The robot then works alone, and then people reach for it
from random directions: plainly, in clothes that return no depth, behind a board, or behind a part-covered lens. It
exits with 1 if a clearance is ever more than 2 cm above the truth. Frames in which the nearest part of the person
returns no depth before a background that returns none either are counted apart, since they show nothing of it.
"""

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from dspdh_ros import Camera, DspdhError, EncoderCheck, Estimator, Monitor
from dspdh_ros.geometry import Array, apply, look_at
from dspdh_ros.robot.mesh import BOX, SHAPES, Mesh
from dspdh_ros.safety.fixed_scene import FAR
from dspdh_ros.safety.grid import coarse_grid, full_grid
from dspdh_ros.safety.monitor import MonitorResult, warm_up
from dspdh_ros.settings import SIMULATED_CAMERAS
from dspdh_ros.simulation.props import Props, add_person, between, direction
from dspdh_ros.simulation.scene import Scene
from dspdh_ros.simulation.simulator import Simulator

LEARN, QUIET, APPROACH, FAULT = 60, 60, 28, 15
"""Frames of each phase in a cell."""
KINDS = ("plain", "dark", "speckled", "dark hand", "board", "covered lens")
TOLERANCE, NEAR = 0.02, 0.35
PROBE = Camera(16, 16, 60.0, 60.0, 7.5, 7.5)
"""A narrow view along a path."""
Figures = dict[str, list[float]]


def surface(props: Props) -> Array:
    """Points on some props."""
    pieces = [(apply(place, SHAPES[shape][0]), SHAPES[shape][1]) for shape, place in zip(*props.placed(), strict=True)]
    return Mesh.of(pieces).sample(1500)[0]


def closest(skin: Array, points: Array) -> tuple[float, Array]:
    """The least distance between two sets of points, and the point of the second at which it is."""
    rough = cdist(points, skin[::100]).min(1)
    points = points[rough < rough.min() + 0.06]
    reach = rough.min() + np.linalg.norm(points - points[0], axis=1).max()
    distances = cdist(points, skin[np.linalg.norm(skin - points[0], axis=1) <= reach]).min(1)
    return float(distances.min()), points[distances.argmin()]


class Trial:
    """One robot in one room. With `encoders`, the estimator also has the joint states and the camera's pose."""

    def __init__(self, estimator: Estimator, monitor: Monitor, simulator: Simulator, encoders: bool) -> None:
        self.estimator, self.monitor, self.simulator, self.encoders = estimator.fork(), monitor, simulator, encoders
        self.robot, self.rng, self.frame = estimator.robot, simulator.rng, 0
        self.sensor, self.scenes = simulator.sensor(), self._with_gripper(simulator.at_work())
        self.scene = next(self.scenes)
        self.eye = np.linalg.inv(self.scene.camera_from_base)[:3, 3]
        self.samples, self.links = self.robot.surface.sample(20_000)
        if len(self.gripper.placed()[0]):
            self.samples = np.vstack([self.samples, surface(self.gripper)])
            self.links = np.append(self.links, np.full(len(self.samples) - len(self.links), self.flange))
        if encoders:
            self.estimator.base_from_camera = np.linalg.inv(self.scene.camera_from_base)

    def _with_gripper(self, scenes: Iterator[Scene]) -> Iterator[Scene]:
        """An arm whose description ends at the flange gets a gripper that nobody declares."""
        kinematics, self.gripper = self.robot.kinematics, Props()
        self.flange = len(kinematics.links) - 1
        if self.robot.name == "xarm7":
            self.gripper.upright(BOX, (0, 0, 0), between(self.rng, 0.1, 0.22), 0.035, between(self.rng, 0.035, 0.06))
        for scene in scenes:
            held = scene.with_props(self.gripper)
            held.carriers[len(scene.carriers) :] = self.flange
            yield held

    def skin(self) -> Array:
        """Points on the robot now, in its base's frame."""
        return apply(self.robot.kinematics.forward(self.scene.positions)[self.links], self.samples)

    def shoot(self, *things: Props) -> Array:
        """The next image."""
        self.frame, self.scene = self.frame + 1, next(self.scenes)
        scene = self.scene
        for props in things:
            scene = scene.with_props(props)
        self.moment = self.simulator.shoot(self.frame / 30, scene, self.sensor)
        return self.moment.depth

    def look(self, depth: Array) -> MonitorResult:
        names, camera = self.robot.kinematics.variables, self.simulator.camera
        readings = dict(zip(names, self.scene.positions, strict=True)) if self.encoders else None
        return self.monitor.look(depth, camera, self.estimator.estimate(depth, camera, self.frame / 30, readings))

    def learn(self) -> None:
        across = np.array([-self.eye[1], self.eye[0], 0]) / np.hypot(*self.eye[:2])
        self.monitor.scene = None
        for frame in range(LEARN):
            walker, foot = Props(), np.append(0.7 * self.eye[:2], self.scene.floor) + across * (frame - 30) / 15
            if 12 < frame < 48:
                add_person(walker, np.random.default_rng(self.simulator.seed), foot, 0)
            self.monitor.learn(self.look(self.shoot(walker)))
        self.monitor.finish_learning()
        self.monitor.prepare()

    def alone(self, figures: Figures) -> None:
        rays = np.dstack([full_grid(self.simulator.camera).rays, np.ones(self.moment.depth.shape)])
        for frame in range(QUIET):
            look = self.look(self.shoot())
            began = time.thread_time()
            found, _ = look.clearance, look.filtered
            figures["alone: CPU ms for both"].append(1000 * (time.thread_time() - began))
            figures["alone: a number"].append(not np.isnan(found.distance))
            if np.isnan(found.distance):
                continue
            figures["alone: 0.25 m or more, or limited by the view"].append(
                found.distance >= 0.25 or found.limit == "view_edge"
            )
            if frame % 20 == 0:
                clean, read, skin = self.moment.clean, look.depth > 0, KDTree(self.skin())
                points = apply(np.linalg.inv(self.scene.camera_from_base), rays * clean.depth[..., None])
                far = read & np.isinf(skin.query(points, distance_upper_bound=0.1)[0])
                on_robot = read & (clean.instance >= 0) & (clean.instance < len(self.scene.links))
                figures["filter: robot pixels removed"].append((look.mask > 0)[on_robot].mean())
                figures["filter: pixels beyond 10 cm kept"].append((look.mask == 0)[far].mean())

    def _free_path(self) -> tuple[Array, Array]:
        """A point of the robot above its base's plane, and a direction in which no wall or furniture is in the way."""
        skin, room = self.skin(), replace(self.scene, links=self.scene.links[:0])
        room = replace(room, placements=room.placements * (room.carriers == 0)[:, None, None])
        for _ in range(200):
            goal, way = self.rng.choice(skin[skin[:, 2] > 0.15]), direction(self.rng) * (1, 1, 0)
            way = way / np.linalg.norm(way) + (0, 0, between(self.rng, 0, 0.5))
            way /= np.linalg.norm(way)
            ahead = self.simulator.world.render(replace(room, camera_from_base=look_at(goal, goal + way)), PROBE).depth
            if not ((ahead > 0) & (ahead < 1.8)).any():
                break
        return goal, way

    def approach(self, kind: str, figures: Figures) -> None:
        """Somebody reaches for a point of the robot, and draws back."""
        rng, camera, board, (goal, way) = self.rng, self.simulator.camera, Props(), self._free_path()
        if kind == "board":
            middle = self.eye + between(rng, 0.3, 0.7) * (goal + between(rng, 0.3, 0.6) * way - self.eye)
            board.upright(BOX, middle - (0, 0, 0.25), 0.5, 0.01, between(rng, 0.05, 0.15), np.arctan2(*self.eye[1::-1]))
        speed = between(rng, 0.5, 0.9)
        for frame in range(APPROACH):
            tip = goal + way * (0.08 + speed * abs(1 - frame / (0.7 * APPROACH)))
            shoulder, person, hand = tip + 0.7 * way, Props(), Props()
            person.limb([shoulder, tip + 0.4 * way - (0, 0, 0.04), tip + 0.16 * way], 0.048, 0.8)
            person.limb([shoulder + 0.15 * way - (0, 0, 0.6), shoulder + 0.15 * way], 0.16)
            hand.rod(BOX, tip, tip + 0.16 * way, 0.04, 0.014, spin=goal[0] * 100)
            depth = self.shoot(board, person, hand)
            instance, last = self.moment.clean.instance, len(self.scene.links) + len(self.moment.scene.shapes) - 1
            on_person = instance >= last - len(person.placed()[0])
            if kind in ("dark", "speckled", "dark hand"):
                lost = {"dark": on_person, "dark hand": instance == last}.get(kind)
                depth[on_person & (rng.random(depth.shape) < 0.6) if lost is None else lost] = 0
            elif kind == "covered lens":
                column = camera.project(apply(self.scene.camera_from_base, np.array([goal, goal + 0.25 * way])))[:, 0]
                depth[:, (np.arange(camera.width) - column[1]) * (column[1] - column[0]) > 0] = 0
            found = self.look(depth).clearance
            truth, nearest = closest(self.skin(), np.vstack([surface(person), surface(hand)]))
            figures["approach: a number"].append(not np.isnan(found.distance))
            if np.isnan(found.distance):
                continue
            excess = min(found.distance, self.monitor.settings.max_clearance) - truth
            if kind in ("dark", "dark hand") and self._has_no_background(nearest):
                figures["approach: dark before a blank background, and too far"].append(excess > TOLERANCE)
                continue
            figures["approach: cm above the truth"].append(100 * excess)
            if excess > TOLERANCE:
                print(f"seed {self.simulator.seed}, frame {self.frame}, {kind}: {found.distance:.3f} at {truth:.3f} m")
            if truth < NEAR:
                figures[f"approach: within 10 cm of a truth under {NEAR} m, {kind}"].append(abs(excess) < 0.1)

    def _has_no_background(self, point: Array) -> bool:
        """Whether the fixed scene has no readings behind a point. A dark thing there leaves the image as it was."""
        grid, seen = coarse_grid(self.simulator.camera), apply(self.scene.camera_from_base, point[None])
        if not grid.camera.sees(seen)[0]:
            return False
        column, row = (grid.camera.project(seen)[0] / grid.step).astype(int)
        view = self.monitor.scene.views[0] if self.monitor.scene else None
        assert view
        return bool(abs(view.near[row, column]) > FAR / 2)

    def encoder_fault(self, figures: Figures) -> None:
        """Ten degrees in the second joint."""
        faulty, check = np.flatnonzero(self.robot.shaping)[1], EncoderCheck(self.robot)
        for frame in range(-FAULT, FAULT):
            pose = self.look(self.shoot()).pose
            fault = np.radians(10) * (frame >= 0) * (np.arange(len(self.scene.positions)) == faulty)
            if self.robot.kinematics.variables[faulty] in check.update(pose, self.scene.positions + fault):
                figures["encoders: seconds to flag 10 degrees"].append((frame + 1) / 30)
                return
        figures["encoders: seconds to flag 10 degrees"].append(np.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="xarm7")
    parser.add_argument("--sensors", choices=SIMULATED_CAMERAS, nargs="+", default=["kinect2", "kinect1", "realsense"])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(20, 52), help="a cell for each")
    arguments = parser.parse_args()
    estimator = Estimator(arguments.model, threads=1)
    figures: Figures = defaultdict(list)
    monitor = Monitor(estimator)
    warm_up()
    for seed in arguments.seeds:
        simulator = Simulator(estimator.robot, arguments.sensors[seed % len(arguments.sensors)], seed, parallel=False)
        trial = Trial(estimator, monitor, simulator, encoders=seed % 2 == 1)
        try:
            trial.learn()
        except DspdhError as error:
            print(f"seed {seed}: {error}")
            continue
        trial.alone(figures)
        if not trial.encoders:
            trial.encoder_fault(figures)
        for kind in KINDS:
            trial.approach(kind, figures)
    for name, values in sorted(figures.items()):
        print(f"{name:62} mean {np.mean(values):.4f}, from {min(values):.4f} to {max(values):.4f}, of {len(values)}")
    sys.exit(bool(max(figures["approach: cm above the truth"], default=np.inf) > 100 * TOLERANCE))


if __name__ == "__main__":
    main()
