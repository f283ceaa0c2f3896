"""Calibrating every camera of a cell against its first robot. The command and the node's service share this."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dspdh_ros.calibration.agreement import LeftOut
from dspdh_ros.calibration.calibrator import Calibrator, Example, TooFewFramesError
from dspdh_ros.calibration.description import conclude, describe_in_tf, mount
from dspdh_ros.calibration_file import Calibration
from dspdh_ros.cell import Cell
from dspdh_ros.cells.ownership import PixelAssignment
from dspdh_ros.errors import DspdhError, FrameError
from dspdh_ros.estimation.bounds import POINT_BOUND
from dspdh_ros.estimation.posterior import Supplied
from dspdh_ros.estimator import Estimator
from dspdh_ros.geometry import Array
from dspdh_ros.reasons import Reason
from dspdh_ros.sensing.frames import BadFrame, Frame, Origin
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.sensing.robot_state import RobotState
from dspdh_ros.tracking.assessment import pointing_bound
from dspdh_ros.tracking.observation import Observation

_FEWEST_TRACKED = 5
"""Images in which a camera must have tracked some robot for its pose in the cell to count as measured."""


class CellResult(NamedTuple):
    """Each is by the camera's name, which is empty if there is no cell file."""

    calibrations: dict[str, Calibration]
    reports: dict[str, str]
    refusals: dict[str, DspdhError]
    examples: dict[str, Example]
    """Of the cameras that saw the first robot themselves."""

    @property
    def report(self) -> str:
        """Of the cameras that were calibrated."""
        return "\n\n".join(f"Camera {name}: " * bool(name) + text for name, text in self.reports.items())

    @property
    def refusal(self) -> str:
        """Of the others."""
        return "\n".join(f"camera {name}: " * bool(name) + str(error) for name, error in self.refusals.items())


class CellCalibrator:
    """Gives each camera's images to a `Calibrator` of its own.

    The caller steps a named cell through every image before passing it here. The cell's tracks then tell the first
    robot from the others, and place a camera that sees only those.
    """

    def __init__(self, cell: Cell, stamped: bool = True, separate: Estimator | None = None) -> None:
        """`stamped` is false for images whose stamps are only their order.

        With a `separate` estimator of the first robot, `add` only keeps the images, and `result` does all the work.
        Another thread may then call that while the cell goes on.
        """
        self._cell, self._stamped, names = cell, stamped, cell.camera_names
        self.calibrators = [Calibrator(separate or cell.estimators[0]) for _ in names]
        self._defers, self._deferred = separate is not None, [list[Callable[[], None]]() for _ in names]
        self._needs_tracks = cell.file.is_named and bool(len(cell.robots) > 1 or cell.file.robots[0].workspace)
        self._origins, self._counts, self._tracked = [Origin(0) for _ in names], [0] * len(names), [0] * len(names)
        self._bases: dict[int, Array] = {}
        """Where the cell last had the first robot's base in each camera."""

    def frames(self, camera: int) -> int:
        """How many of a camera's images have been used or left out."""
        return self.calibrators[camera].frames + len(self._deferred[camera])

    def add(self, camera: int, frame: Frame | BadFrame, positions: Array, wanted: bool = True) -> FrameError | None:
        """An image with the first robot's joint positions; unless it is `wanted`, only those. Returns its fault."""
        calibrator, cell = self.calibrators[camera], self._cell
        self._counts[camera] += 1
        number, stamp = self._counts[camera], frame.origin.seconds if self._stamped else None
        readings = dict(zip(cell.robots[0].kinematics.variables, positions, strict=True))
        if isinstance(frame, Frame):
            self._origins[camera] = frame.origin
            self._tracked[camera] += any(cell.tracker.results)
        if not wanted:
            calibrator.add_encoders(frame.origin.seconds, readings)
            return None
        try:
            if isinstance(frame, BadFrame):
                raise frame.error
            depth = self._without_others(camera, frame) if self._needs_tracks else frame.depth
            if isinstance(depth, Reason):
                calibrator.leave_out(LeftOut(number, stamp, depth))
            elif self._defers:
                self._deferred[camera].append(partial(calibrator.add, depth, frame.camera, readings, stamp, number))
            else:
                calibrator.add(depth, frame.camera, readings, stamp, number)
        except FrameError as error:
            calibrator.leave_out(LeftOut(number, stamp, Reason.BAD_FRAME, str(error)))
            return error
        return None

    def _without_others(self, camera: int, frame: Frame) -> Array | Reason:
        """The depth with the other robots covered, or why the first one is not known in this image."""
        tracker = self._cell.tracker
        camera_from_cell, result = tracker.rig.camera_from_cell(camera), tracker.results[0]
        if camera_from_cell is None:
            return Reason.CAMERA_NOT_PLACED
        if (reason := tracker.why_not_reported(0)) or not result:
            return reason or Reason.LOST
        self._bases[camera] = result.track.fit.state.base[:3, 3]
        image, time = DepthImage.of(frame.depth, frame.camera), result.track.stamp
        owners, observation = (
            PixelAssignment(image),
            Observation(image, time, Supplied(np.empty(0)), camera, camera_from_cell),
        )
        for index, robot in enumerate(tracker.trackers):
            owners.claim(index, robot, observation)
        return owners.image_for(0).pixels

    def result(self, state: RobotState | None) -> CellResult:
        """`state` holds the first robot's joint states and TF. A camera that is refused does not stop the others."""
        if state and state.wrong_name:
            raise DspdhError(state.wrong_name)
        cell, result = self._cell, CellResult({}, {}, {}, {})
        for camera, name in enumerate(cell.camera_names):
            try:
                while self._deferred[camera]:
                    self._deferred[camera].pop(0)()
                calibration, report = conclude(self.calibrators[camera], cell.robots[0], state, self._origins[camera])
                base = np.linalg.inv(calibration.base_from_camera)[:3, 3]
                if np.linalg.norm(base - self._bases.get(camera, base)) > cell.estimators[0].finder.apart:
                    raise DspdhError(f"its frames led to another robot than {cell.robot_names[0]}: clear the view")
                result.calibrations[name], result.reports[name] = calibration, report
                if example := self.calibrators[camera].example:
                    result.examples[name] = example
            except DspdhError as error:
                result.refusals[name] = error
        direct = dict(result.calibrations)
        for camera, name in enumerate(cell.camera_names):
            if isinstance(result.refusals.get(name), TooFewFramesError) and (found := self._through(camera, direct)):
                del result.refusals[name]
                result.calibrations[name] = found[1]
                words = describe_in_tf(found[1], state, self._origins[camera])
                result.reports[name] = (
                    f"{words}\nIt was placed through the robots that it sees together with {found[0]}."
                )
        self._note_shared_roots(result, state)
        return result

    def _through(self, camera: int, direct: dict[str, Calibration]) -> tuple[str, Calibration] | None:
        """A camera's calibration from that of another, whose name comes first, through a robot that both see."""
        cell, rig = self._cell, self._cell.tracker.rig
        usable = [index for index, n in enumerate(self._tracked) if n >= _FEWEST_TRACKED and not rig.is_in_doubt(index)]
        tracks = [tracker.track for tracker in cell.tracker.trackers if tracker.track]
        links = [
            (other, track)
            for other in usable
            for track in tracks
            if cell.camera_names[other] in direct and {camera, other} <= track.looks.keys()
        ]
        if camera not in usable or not links:
            return None
        other, track = links[0]
        known = direct[cell.camera_names[other]]
        base_from_seen = known.base_from_camera @ track.camera_from_base(other)
        # The two cameras' relative pose holds at the robot that both see, so its turn adds to the error elsewhere.
        ours, theirs = (track.posterior.belief.variables.bases[index] for index in (camera, other))
        rows = track.posterior.best[1][ours] - track.posterior.best[1][theirs]
        variances = np.diag(rows[:, ours] - rows[:, theirs]).reshape(2, 3).sum(1)
        turn, place = POINT_BOUND * np.sqrt(variances.clip(0))
        fits = [track.looks[index].fit for index in (camera, other)]
        biases = [pointing_bound(fit.distance, fit.noise.patch) for fit in fits]
        lever = np.linalg.norm(base_from_seen[:3, 3])
        place = math.hypot(place, turn * lever, *biases)
        return cell.camera_names[other], Calibration(
            base_from_seen @ np.linalg.inv(track.camera_from_base(camera)),
            known.base_frame,
            self._origins[camera].frame_id,
            frames=self._tracked[camera],
            rejected_frames=self._counts[camera] - self._tracked[camera],
            position_uncertainty_mm=round(float(np.hypot(known.position_uncertainty_mm or 0, 1000 * place)), 2),
            rotation_uncertainty_deg=round(float(np.hypot(known.rotation_uncertainty_deg or 0, np.degrees(turn))), 2),
            unchecked_encoders=known.unchecked_encoders,
        )

    def _note_shared_roots(self, result: CellResult, state: RobotState | None) -> None:
        owners: dict[str, str] = {}
        for name, origin in zip(self._cell.camera_names, self._origins, strict=True):
            if state and name in result.calibrations:
                root, _ = mount(result.calibrations[name].base_from_camera, state.timeline, origin, state.base_frame)
                if owners.setdefault(root, name) != name:
                    result.reports[name] += (
                        f"\nIt shares the frame {root} with {owners[root]}: publish only one of the two."
                    )
