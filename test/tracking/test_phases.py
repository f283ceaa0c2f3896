"""A track's life, and when the network runs."""

from dataclasses import replace

import numpy as np
import pytest
from support import errors

from dspdh_ros.simulation.simulator import Simulator
from dspdh_ros.tracking import tracker
from dspdh_ros.tracking.evidence import SURE
from dspdh_ros.tracking.track import Phase
from dspdh_ros.tracking.tracker import CHECK_PERIOD, MAX_COAST_SECONDS


class Feed:
    """Gives an estimator images at 30 Hz."""

    def __init__(self, estimator, camera):
        self.estimator, self.camera, self.stamp = estimator, camera, 0.0

    def __call__(self, depth):
        self.stamp += 1 / 30
        self.pose = self.estimator.estimate(depth, self.camera, self.stamp)
        track = self.estimator.tracker.track
        assert (self.pose.status == "tracking") == bool(track and track.phase is Phase.CONFIRMED)
        return track and track.phase

    @property
    def ran_network(self):
        return "network" in self.estimator.stopwatch.laps


def test_a_clear_find_is_confirmed_coasts_while_hidden_and_is_dropped_in_the_end(estimator, film):
    simulator, moments = film
    feed, covered = Feed(estimator, simulator.camera), np.full_like(moments[0].depth, 400)
    assert [feed(depth) for depth in (covered, covered, moments[0].depth, moments[1].depth)][1::2] == [
        None,
        Phase.CONFIRMED,
    ]
    assert [feed(depth) for depth in (covered, covered, moments[4].depth)] == [Phase.COASTING] * 2 + [Phase.CONFIRMED]
    phases = [feed(covered) for _ in range(round(30 * MAX_COAST_SECONDS) + 2)]
    assert set(phases[:-3]) == {Phase.COASTING} and phases[-1] is None


@pytest.fixture
def doubter(estimator, film, monkeypatch):
    """An estimator that has had so many chances of a false find that the robot in `film` is not quite good enough."""
    simulator, moments = film
    estimator.estimate(moments[0].depth, simulator.camera)
    found = max(found.presence for found in estimator.tracker.acquisition.tried)
    monkeypatch.setattr(tracker, "_MANY_CHANCES", found - SURE + 2)
    estimator.reset()
    feed = Feed(estimator, simulator.camera)
    # After three images the scan is back at its likeliest view, in which that evidence was measured.
    assert [feed(moments[0].depth * 0) for _ in range(3)] == [None] * 3
    return feed


def test_a_weak_find_in_a_stream_is_reported_once_the_images_add_up(doubter, film):
    phases = [doubter(moment.depth) for moment in film[1]]
    assert phases[0] is Phase.TENTATIVE and phases[-1] is Phase.CONFIRMED


def test_a_weak_find_that_does_not_repeat_itself_is_dropped(doubter, film):
    assert [doubter(depth) for depth in (film[1][0].depth, film[1][0].depth * 0)] == [Phase.TENTATIVE, None]


def test_the_network_runs_as_a_check_and_when_a_link_loses_its_support(estimator, film):
    simulator, moments = film
    feed, runs = Feed(estimator, simulator.camera), []
    for moment in [*moments[:25], *moments[23::-1], *moments[1:25]]:
        feed(moment.depth)
        runs += [feed.stamp] * feed.ran_network
    assert 3 <= len(runs) <= 7 and np.diff(runs).max() < CHECK_PERIOD + 0.04
    elbow = simulator.robot.kinematics.variables.index("left_e1")
    scene = moments[24].scene
    jerked = simulator.shoot(0, replace(scene, positions=scene.positions + 0.7 * np.eye(17)[elbow]), simulator.sensor())
    feed(jerked.depth)
    assert feed.ran_network and feed.pose.known.sum() >= 14 and np.nanmax(errors(feed.pose, simulator, jerked)) < 0.02


def test_a_far_robot_that_appears_in_a_stream_is_found_by_the_scan(xarm_estimator, xarm7):
    simulator = Simulator(xarm7, seed=3)
    scene = next(simulator.at_work())
    eye = np.linalg.inv(scene.camera_from_base)
    eye[:3, 3] -= 2.4 * eye[:3, 2]
    scene = replace(
        scene,
        camera_from_base=np.linalg.inv(eye),
        shapes=scene.shapes[:1],
        placements=scene.placements[:1],
        carriers=scene.carriers[:1],
    )
    moment, feed = simulator.shoot(0, scene, simulator.sensor()), Feed(xarm_estimator, simulator.camera)
    feed(moment.depth * 0)
    assert any(feed(moment.depth) is Phase.CONFIRMED for _ in range(90))
    assert feed.pose.keypoints[0, 2] > 3.3 and np.nanmean(errors(feed.pose, simulator, moment)) < 0.01
