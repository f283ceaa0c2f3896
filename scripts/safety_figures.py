"""Measures the self-filter, the clearance and the encoder check on simulated cells."""

import argparse
from collections import defaultdict

import numpy as np
from scipy.spatial import KDTree

from dspdh_ros import DspdhError, EncoderCheck, Estimator, Monitor
from dspdh_ros.geometry import apply
from dspdh_ros.safety.grid import full_grid
from dspdh_ros.settings import SIMULATED_CAMERAS
from dspdh_ros.simulation.props import Props, direction
from dspdh_ros.simulation.takes import Studio

LEARN, QUIET, HAND, FAULT = 60, 200, 30, 15
"""Frames of each phase in a cell."""


def watch(estimator: Estimator, monitor: Monitor, studio: Studio, figures: dict[str, list[float]]) -> None:
    robot, camera = estimator.robot, studio.camera
    sensor, scenes, check = studio.sensor(), studio.at_work(), EncoderCheck(robot)
    samples, links = robot.surface.sample(100_000)
    rays = np.dstack([full_grid(camera).rays, np.ones((camera.height, camera.width))])
    elbow, faulty, flagged = len(robot.names) // 4 + 1, np.flatnonzero(robot.shaping)[1], False
    for frame in range(-LEARN, QUIET + HAND + FAULT):
        scene, approaching = next(scenes), QUIET <= frame < QUIET + HAND
        if frame == QUIET:
            eye = np.linalg.inv(scene.camera_from_base)[:3, 3]
            way = direction(studio.rng, 0.5 * eye / np.linalg.norm(eye) + (0, 0, 1), 0.2)
        if approaching:
            goal, arm = robot.locate(robot.kinematics.forward(scene.positions))[elbow], Props()
            gap = 0.7 - 0.5 * (frame - QUIET) / HAND
            arm.limb([goal + way * (gap + 0.35), goal + way * gap], 0.035)
            scene = scene.with_props(arm)
        moment = studio.shoot((frame + LEARN) / 30, scene, sensor)
        look = monitor.look(moment.depth, camera, estimator.estimate(moment.depth, camera, moment.seconds))
        fault = np.radians(10) * (frame >= QUIET + HAND) * (np.arange(len(scene.positions)) == faulty)
        warnings = check.update(look.pose, scene.positions + fault)
        if frame < 0:
            monitor.learn(look)
            if frame == -1:
                monitor.finish_learning()
            continue
        if approaching or frame % 20 == 0:
            skin = KDTree(apply(studio.world.link_poses(scene)[links], samples))
            points, instance, read = rays * moment.clean.depth[..., None], moment.clean.instance, moment.depth > 0
        if frame < QUIET:
            figures["frames with an alarm"].append(np.isfinite(look.clearance.distance))
            figures["frames not known"].append(np.isnan(look.clearance.distance))
            figures["frames with an encoder warning"].append(bool(warnings))
            if frame % 20 == 0:
                far = read & np.isinf(skin.query(points, distance_upper_bound=0.1)[0])
                figures["robot pixels removed"].append(
                    (look.mask > 0)[read & (instance >= 0) & (instance < len(scene.links))].mean()
                )
                figures["pixels beyond 10 cm kept"].append((look.mask == 0)[far].mean())
        elif approaching:
            hand = instance >= len(scene.links) + len(scene.shapes) - 2
            if hand.any():
                error = look.clearance.distance - skin.query(points[hand])[0].min()
                figures["hand: frames not known"].append(np.isnan(error))
                figures["hand: error in cm"] += [100 * abs(error)] * (not np.isnan(error))
        elif not flagged and (robot.kinematics.variables[faulty] in warnings or frame == QUIET + HAND + FAULT - 1):
            flagged = True
            figures["seconds to flag a 10 degree fault"].append((frame - QUIET - HAND + 1) / 30 if warnings else np.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="baxter")
    parser.add_argument("--sensor", choices=SIMULATED_CAMERAS, default="kinect2")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(20, 25), help="a cell for each")
    arguments = parser.parse_args()
    estimator, figures = Estimator(arguments.model), defaultdict(list)
    monitor = Monitor(estimator)
    for seed in arguments.seeds:
        try:
            watch(estimator, monitor, Studio(estimator.robot, arguments.sensor, seed, parallel=False), figures)
        except DspdhError as error:
            print(f"seed {seed}: {error}")
    for name, values in figures.items():
        print(f"{name:36} mean {np.mean(values):.4f}, from {min(values):.4f} to {max(values):.4f}, of {len(values)}")


if __name__ == "__main__":
    main()
