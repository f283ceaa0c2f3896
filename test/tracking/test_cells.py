"""The tracker with more than one camera."""

from dataclasses import replace

import numpy as np

from dspdh_ros.estimation.fit import Fitter
from dspdh_ros.estimation.priors import Supplied
from dspdh_ros.geometry import rigid
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.simulation.takes import Studio
from dspdh_ros.tracking.finder import Finder
from dspdh_ros.tracking.track import Observation, Phase
from dspdh_ros.tracking.tracker import Tracker


def test_two_cameras_that_take_turns_feed_one_state_and_one_carries_it_alone(xarm_estimator, xarm7):
    fitter = Fitter(xarm7, xarm_estimator.model.errors, xarm_estimator.model.judged, cameras=2)
    tracker, studio = Tracker(Finder(fitter, xarm_estimator.detector)), Studio(xarm7, seed=2, fps=60)
    sensor, scenes = studio.sensor(), studio.at_work()
    for number in range(50):
        scene, camera = next(scenes), number % 2
        camera_from_base = scene.camera_from_base @ rigid((0, 0, 0.6 * camera))
        depth = studio.shoot(0, replace(scene, camera_from_base=camera_from_base), sensor).depth
        covered = camera == 0 and number > 25
        image = DepthImage.of(depth * (not covered), studio.camera)
        camera_from_cell = camera_from_base @ np.linalg.inv(scene.camera_from_base)
        result = tracker.update(Observation(image, number / 60, Supplied(np.full(7, np.nan)), camera, camera_from_cell))
        assert (result is None) == covered
        if result:
            found = xarm7.locate(fitter.space.poses(tracker.track.belief.state))
            assert np.linalg.norm(found - studio.world.keypoints(scene), axis=1).max() < 0.006
    assert tracker.track.phase is Phase.CONFIRMED and set(tracker.track.cameras) == {0, 1}
    assert tracker.track.belief.averaged > 10, "the track was started anew"
