"""What each step of the method would have given on a frame, from the paper's baseline up to the refinement."""

from dataclasses import replace

import numpy as np

from dspdh_ros.estimator import Estimator
from dspdh_ros.geometry import Array, look_at
from dspdh_ros.inference.heatmaps import decode
from dspdh_ros.pose import Pose, Status
from dspdh_ros.robot.raster import render
from dspdh_ros.sensing.frames import Frame
from dspdh_ros.sensing.resample import resampler
from dspdh_ros.tracking.fitter import targets_of
from dspdh_ros.tracking.search import Search
from dspdh_ros.tracking.skin import Depth

STAGES = ("baseline", "argmax", "centroid", "fit", "refinement")


class Stages:
    """The first four report every joint, right or wrong, as the paper does."""

    def __init__(self, estimator: Estimator) -> None:
        self._alone, self._search = estimator.fork(), Search(estimator.fitter)
        self._alone.base_from_camera = estimator.base_from_camera
        self._offset = self._depth_under_skin()

    def _depth_under_skin(self) -> float:
        """The baseline's fixed offset: how far joints typically lie behind the surface seen in their pixel."""
        robot, camera, rng, gaps = self._alone.robot, self._alone.model.layout.camera, np.random.default_rng(0), []
        for angle in np.linspace(0, 2 * np.pi, 16, endpoint=False):
            view = look_at(np.mean(robot.camera_distance) * np.array([np.cos(angle), np.sin(angle), 0.4]), np.zeros(3))
            poses = robot.kinematics.forward(robot.kinematics.random_positions(rng), view)
            points = robot.locate(poses)[: len(robot.names)]
            points = points[camera.sees(points)]
            gaps += list(points[:, 2] - self._sampled(render(robot.surface, poses, camera).depth, points))
        return float(np.nanmedian(gaps))

    def _sampled(self, depth: Array, points: Array) -> Array:
        u, v = np.floor(self._alone.model.layout.camera.project(points) + 0.5).astype(int).T
        return np.where(depth[v, u] > 0, depth[v, u], np.nan)

    def __call__(self, frame: Frame, final: Pose) -> dict[str, Pose]:
        """Each stage's pose, for a frame turned as the estimator found it."""
        estimator, layout, count = self._alone, self._alone.model.layout, len(final.names)
        detector, fitter = estimator.detector, estimator.fitter
        view = resampler(frame.camera, layout.camera, final.quarter_turns)(frame.depth)
        peaks = detector.peaks(view)
        found = {
            name: decode(*detector.heatmaps, layout, decoder=name).points[:count, 0] for name in ("argmax", "centroid")
        }
        depths = self._sampled(view.depth, found["argmax"]) + self._offset
        found |= {
            "baseline": found["argmax"] * (depths / found["argmax"][:, 2])[:, None],
            "fit": final.keypoints * np.nan,
        }
        for sighting in detector.sightings(peaks)[:1]:
            state = self._search.candidates(targets_of(sighting), fitter.nothing, Depth.of(view))[0]
            found["fit"] = estimator.robot.locate(fitter.poses(state))[:count]
        blank, turn = Pose.unknown(estimator.robot, Status.TRACKING, final.stamp), view.optics.camera_from_view[:3, :3]
        poses = {name: replace(blank, keypoints=points @ turn.T) for name, points in found.items()}
        return poses | {"refinement": replace(estimator.estimate(frame.depth, frame.camera), stamp=final.stamp)}
