"""Updating the tracks of all robots with an image from any of a cell's cameras."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from dspdh_ros.cells.clock import Clock
from dspdh_ros.cells.identities import IdentityAssignment, group_alike
from dspdh_ros.cells.other_robots import OtherRobotSearch
from dspdh_ros.cells.ownership import PixelAssignment, track_together
from dspdh_ros.cells.placement import CameraLocaliser
from dspdh_ros.cells.rig import CameraState, Rig
from dspdh_ros.cells.workspace import workspace_of
from dspdh_ros.estimation.posterior import Supplied
from dspdh_ros.geometry import Array
from dspdh_ros.reasons import Reason
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.tracking.empty_image import why_empty
from dspdh_ros.tracking.finder import Finder
from dspdh_ros.tracking.observation import Observation
from dspdh_ros.tracking.tracker import MAX_COAST_SECONDS, Result, Tracker


class CellTracker:
    """Each robot has one track, which all cameras feed."""

    def __init__(self, finders: Sequence[Finder], cameras: int = 1) -> None:
        self.finders = finders
        self.live = False
        """Set it, before the first image, for cameras that cannot wait."""
        self.clock = Clock()
        self.rig = Rig(cameras)
        self._groups = [group for group in group_alike([finder.fitter.robot for finder in finders]) if len(group) > 1]
        self._forget_robots()

    def _forget_robots(self) -> None:
        shares_time = len(self.finders) * len(self.rig) > 1
        self.trackers = [Tracker(finder, self.live, shares_time) for finder in self.finders]
        self.other_robot_searches = [OtherRobotSearch() for _ in self.finders]
        self.results: list[Result | None] = [None] * len(self.finders)
        """Each robot's result in the latest image."""
        self._namings = [IdentityAssignment(len(group)) for group in self._groups]
        self._placers: dict[int, CameraLocaliser] = {}
        self._image: DepthImage | None = None
        self._last_tracked = 0.0
        self.rig.restart_clock()

    def suggest_camera_pose(self, camera: int, first_from_camera: Array) -> None:
        """Take a camera's pose from TF or a calibration. The tracks refine it, or replace it if they contradict it."""
        if camera and self.rig.suggest(camera, first_from_camera):
            self._forget_camera(camera)

    def advance(self, camera: int, stamp: float | None) -> float:
        """Move `clock` on to an image's stamp, and return its time. A break in the stamps ends all tracks."""
        time, continues = self.clock.tick(camera, stamp)
        if not continues:
            self._forget_robots()
        return time

    def update(
        self,
        image: DepthImage,
        camera: int,
        stamp: float | None,
        offered: Sequence[Supplied],
        readings: Sequence[Array],
    ) -> float:
        """Take in an image, and return its time on `clock`.

        `offered` are each robot's measurements. `readings` are its joint states, which here only tell robots apart.
        """
        time = self.advance(camera, stamp)
        self._image = image
        self.results = [None] * len(self.trackers)
        camera_from_cell = self.rig.camera_from_cell(camera)
        if camera_from_cell is None:
            self._update_unplaced(image, camera, time, offered)
        else:
            self._update_placed(image, camera, time, camera_from_cell, offered, readings)
        return time

    def _update_unplaced(self, image: DepthImage, camera: int, time: float, offered: Sequence[Supplied]) -> None:
        """Use the image of a camera whose pose is not known to find that pose."""
        self.rig.note(camera, time, displaced=False, blind=False)
        if camera == 0 and time - self._last_tracked > MAX_COAST_SECONDS:  # No track is left by which to place it.
            self.rig.restart_from_first()
            self._forget_robots()
        else:
            self._place(camera, image, time, offered, self.live)

    def _update_placed(
        self,
        image: DepthImage,
        camera: int,
        time: float,
        camera_from_cell: Array,
        offered: Sequence[Supplied],
        readings: Sequence[Array],
    ) -> None:
        """Track every robot in the image of a camera whose pose is known, and then check that pose."""
        offered = [self._usable_measurements(robot, supplied) for robot, supplied in enumerate(offered)]
        observations = [Observation(image, time, given, camera, camera_from_cell, len(self.rig)) for given in offered]
        self._update_workspace_frames(camera_from_cell)
        self.results = track_together(self.trackers, observations)
        self._assign_names(observations, readings)
        self._watch_for_twins(observations, readings)
        self._mark_look_alikes()
        self._judge_camera(observations[0])
        if self.rig.state(camera, time) is CameraState.COVERED and self._may_be_misplaced(image):
            self._place(camera, image, time, offered, live=True)
        elif self.rig.camera_from_cell(camera) is not None:
            self._placers.pop(camera, None)

    def why_not_reported(self, robot: int) -> Reason | None:
        """Why a robot has no pose, or None if it has a confirmed track under its own name."""
        reason = self.trackers[robot].why_not_confirmed(self.clock.now)
        if reason and any(placer.sees(robot) for placer in self._placers.values()):
            return Reason.CAMERA_NOT_PLACED
        if reason:
            return reason if self._image is None else why_empty(self._image) or reason
        return (
            None
            if self._is_named(robot) and self.other_robot_searches[robot].on_trial_since is None
            else Reason.UNIDENTIFIED
        )

    def emptiness(self, camera: int) -> str:
        """Advice on why the latest image, from this camera, can hold no robot. It is empty for a usable camera."""
        usable = self.rig.state(camera, self.clock.now) is CameraState.OK
        reason = None if usable or self._image is None else why_empty(self._image)
        return reason.advice if reason else ""

    def _is_named(self, robot: int) -> bool:
        groups = zip(self._groups, self._namings, strict=True)
        return all(naming.named[group.index(robot)] for group, naming in groups if robot in group)

    def _usable_measurements(self, robot: int, offered: Supplied) -> Supplied:
        """Encoders are withheld from a track that may be a twin's, since they would bend it into agreeing with them."""
        finder = self.finders[robot]
        needs_them = not len(finder.fitter.judged)
        if self._is_named(robot) or needs_them or offered.camera_from_base is not None or workspace_of(finder):
            return offered
        return offered.nothing()

    def _update_workspace_frames(self, camera_from_cell: Array) -> None:
        first = self.rig.camera_from_cell(0)
        for finder in self.finders:
            if (box := workspace_of(finder)) and first is not None:
                box.first_from_camera = first @ np.linalg.inv(camera_from_cell)

    def _assign_names(self, observations: list[Observation], readings: Sequence[Array]) -> None:
        """Decide which track belongs to which robot, in each group of robots that look alike."""
        first = self.rig.camera_from_cell(0)
        for group, naming in zip(self._groups, self._namings, strict=True):
            results = [result for i in group if (result := self.results[i])]
            if results and all(result.knocked for result in results):
                naming.forget_places()  # The camera has moved, so one robot may now stand where another did.
            left = -(np.eye(4) if first is None else first)[0, :3]
            trackers = [self.trackers[i] for i in group]
            order = naming.update(trackers, [observations[i] for i in group], [readings[i] for i in group], left)
            self._hand_over(group, order)

    def _watch_for_twins(self, observations: list[Observation], readings: Sequence[Array]) -> None:
        """Check that no track has jumped to a robot that the cell does not list, and look for such robots."""
        for index, (tracker, result) in enumerate(zip(self.trackers, self.results, strict=True)):
            if result and self._is_named(index):
                self.results[index] = self.other_robot_searches[index].check_identity(
                    tracker, result, observations[index], readings[index]
                )
        if not all(self.results):  # A robot in the rest of the image might be the missing one.
            return
        rest = cache(partial(self._without_robots, observations[0]))
        for index, (tracker, result) in enumerate(zip(self.trackers, self.results, strict=True)):
            if result and not workspace_of(tracker.finder):
                self.results[index] = self.other_robot_searches[index].look(
                    tracker, result, observations[index], readings[index], rest
                )

    def _hand_over(self, group: list[int], order: Array) -> None:
        """Give each robot of a group the track at its place in `order`. One of another model must be found anew."""
        held = [(self.trackers[i].track, self.trackers[i].seeing, self.results[i]) for i in group]
        for index, source in zip(group, order, strict=True):
            same_model = self.finders[index].fitter is self.finders[group[source]].fitter
            track, seeing, self.results[index] = held[source] if same_model else (None, set(), None)
            self.trackers[index].take_over(track, seeing)

    def _mark_look_alikes(self) -> None:
        """Tell each tracker where robots stand that look like its own and are not."""
        for index, tracker in enumerate(self.trackers):
            tracker.look_alikes = [] if (other := self.other_robot_searches[index].other) is None else list(other)
        for group, naming in zip(self._groups, self._namings, strict=True):
            unlisted = [place for index in group for place in self.trackers[index].look_alikes]
            for index in group:
                homes = zip(group, naming.homes, strict=True)
                of_other_models = [
                    home for i, home in homes if self.finders[i].fitter is not self.finders[index].fitter
                ]
                self.trackers[index].look_alikes = unlisted + [home for home in of_other_models if np.isfinite(home[0])]

    def _without_robots(self, observation: Observation) -> DepthImage:
        owners = PixelAssignment(observation.image)
        for index, tracker in enumerate(self.trackers):
            owners.claim(index, tracker, observation)
        return owners.image_for(-1)

    def _judge_camera(self, observation: Observation) -> None:
        """Check whether the camera is knocked or covered. One that sees any robot in its place refines the rig."""
        camera, time = observation.camera, observation.stamp
        seen = any(self.results)
        if seen:
            self._last_tracked = time
            self.rig.refit([track for tracker in self.trackers if (track := tracker.current(time))], time)
            for tracker in self.trackers:
                if camera in tracker.displaced:  # Only this track's estimate of the camera's pose is wrong.
                    tracker.forget_camera(camera)
        displaced = not seen and any(camera in tracker.displaced for tracker in self.trackers)
        expected = (self._is_in_view(tracker, observation) for tracker in self.trackers)
        blind = not seen and (any(expected) or why_empty(observation.image) is not None)
        if self.rig.note(camera, time, displaced, blind):
            self._forget_camera(camera)

    def _is_in_view(self, tracker: Tracker, observation: Observation) -> bool:
        if not (tracker.track and tracker.witnesses(observation.stamp)):
            return False
        track, robot = tracker.track, tracker.finder.fitter.robot
        poses = robot.kinematics.forward(track.fit.state.positions, observation.camera_from_cell @ track.base)
        return bool(observation.image.sees(robot.locate(poses)).mean() > 0.5)

    def _may_be_misplaced(self, image: DepthImage) -> bool:
        """A camera that misses what the others see may be looking in the wrong place, and not be covered at all."""
        return any(tracker.witnesses(self.clock.now) for tracker in self.trackers) and not why_empty(image)

    def _place(self, camera: int, image: DepthImage, time: float, offered: Sequence[Supplied], live: bool) -> None:
        observations = [Observation(image, time, supplied.nothing()) for supplied in offered]
        if camera not in self._placers:
            self._placers[camera] = CameraLocaliser(self.finders, live)
        if (camera_from_cell := self._placers[camera].update(observations, self.trackers)) is not None:
            self.rig.place(camera, camera_from_cell)
            self._forget_camera(camera)

    def _forget_camera(self, camera: int) -> None:
        self._placers.pop(camera, None)
        for tracker in self.trackers:
            tracker.forget_camera(camera)
