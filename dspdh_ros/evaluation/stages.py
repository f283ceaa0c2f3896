"""An ablation: the pose that each stage of the method gives on a frame, from the paper's baseline to refinement."""

from dataclasses import replace

import numpy as np

from dspdh_ros.detection.scan import UP
from dspdh_ros.detection.view import View
from dspdh_ros.estimation.posterior import Supplied
from dspdh_ros.estimator import Estimator
from dspdh_ros.geometry import Array, look_at
from dspdh_ros.inference.heatmaps import decode
from dspdh_ros.pose import Pose, Status
from dspdh_ros.robot.raster import render
from dspdh_ros.sensing.frames import Frame
from dspdh_ros.sensing.image import DepthImage

STAGES = ("baseline", "argmax", "centroid", "fit", "refinement")


class Stages:
    """Computes each stage's pose. As in the paper, the first four stages report every joint, right or wrong."""

    def __init__(self, estimator: Estimator, base_from_camera: Array | None) -> None:
        self._estimator = estimator.fork()
        self._estimator.base_from_camera = base_from_camera
        self._offset = self._depth_below_surface()

    def _depth_below_surface(self) -> float:
        """The baseline's fixed offset: the median depth of a joint behind the surface in its pixel, in metres."""
        robot = self._estimator.robot
        camera = self._estimator.model.layout.camera
        rng = np.random.default_rng(0)
        gaps = []
        for angle in np.linspace(0, 2 * np.pi, 16, endpoint=False):
            view = look_at(np.mean(robot.camera_distance) * np.array([np.cos(angle), np.sin(angle), 0.4]), np.zeros(3))
            poses = robot.kinematics.forward(robot.kinematics.random_positions(rng), view)
            points = robot.locate(poses)[: len(robot.names)]
            points = points[camera.sees(points)]
            gaps += list(points[:, 2] - self._depth_at(render(robot.surface, poses, camera).depth, points))
        return float(np.nanmedian(gaps))

    def _depth_at(self, depth: Array, points: Array) -> Array:
        """The reading in the pixel of each point (N, 3), or NaN where there is none."""
        u, v = np.floor(self._estimator.model.layout.camera.project(points) + 0.5).astype(int).T
        return np.where(depth[v, u] > 0, depth[v, u], np.nan)

    def __call__(self, frame: Frame, final: Pose) -> dict[str, Pose]:
        """Each stage's pose by its name, for a frame on which the whole method gave `final`."""
        estimator = self._estimator
        detector = estimator.detector
        layout = estimator.model.layout
        count = len(final.names)
        image = DepthImage.of(frame.depth, frame.camera)
        view = view_of(estimator, final)
        sets = detector.detect(image, view)
        found = {
            name: decode(*detector.heatmaps, layout, decoder=name).points[:count, 0] for name in ("argmax", "centroid")
        }
        depths = self._depth_at(view.resample(image, layout.camera), found["argmax"]) + self._offset
        found["baseline"] = found["argmax"] * (depths / found["argmax"][:, 2])[:, None]
        found = {name: view.to_camera(points) for name, points in found.items()}
        found["fit"] = np.full_like(final.keypoints, np.nan)
        for keypoints in sets[:1]:
            proposer = estimator.finder.proposer
            state = proposer.best(proposer.shapes(keypoints, Supplied(np.full(len(final.joint_names), np.nan))))
            state = estimator.fitter.to_keypoints(keypoints, state)  # Its limbs were fitted under different bases.
            found["fit"] = estimator.robot.locate(estimator.fitter.space.poses(state))[:count]
        blank = Pose.unknown(estimator.robot, Status.TRACKING, final.stamp)
        poses = {name: replace(blank, keypoints=points) for name, points in found.items()}
        return poses | {"refinement": replace(estimator.estimate(frame.depth, frame.camera), stamp=final.stamp)}


def view_of(estimator: Estimator, pose: Pose) -> View:
    """The camera's own view turned upright or, for a robot outside the trained range, a view that is aimed at it."""
    scan = estimator.finder.scan
    points = pose.keypoints[pose.known]
    if len(points) and not scan.is_in_range(float(np.linalg.norm(points.mean(0)))):
        return scan.focused(points, scan.turned(pose.quarter_turns).camera_from_view @ UP)
    return scan.turned(pose.quarter_turns)
