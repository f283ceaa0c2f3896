"""A recording as the images of all of a cell's cameras, with what it says of each robot."""

import heapq
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from dspdh_ros.camera_mounts import CameraMounts
from dspdh_ros.cell_file import CellFile
from dspdh_ros.cells.clock import MAX_GAP
from dspdh_ros.errors import RecordingError
from dspdh_ros.geometry import Array
from dspdh_ros.recordings.bag_recording import BagRecording
from dspdh_ros.recordings.recording import ReadOptions, Truth
from dspdh_ros.recordings.sources import open_recording
from dspdh_ros.recordings.truth import TruthReader
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.camera_pairs import delayed, first_from_camera
from dspdh_ros.sensing.frames import BadFrame, Frame
from dspdh_ros.sensing.robot_state import Identity, RobotState


class CellItem(NamedTuple):
    """One depth image."""

    camera: int
    frame: Frame | BadFrame
    truths: list[Truth | None]
    """The truth about each robot, in this camera's optical frame."""
    first_from_camera: Array | None = None
    """This camera's 4x4 pose in the first camera's optical frame, if TF gives it."""
    calibrated_base: Array | None = None
    """The first robot's `camera_from_base`, if this camera's calibration needs TF or the joint states."""


class _TimedFrame(NamedTuple):
    """An image, led by the fields that order it among those of all cameras."""

    loops: int
    """How often its camera's stamps have jumped back, as they do in a recording of a looped bag."""
    stamp: int
    camera: int
    frame: Frame | BadFrame
    recorded: float


class CellRecording:
    """The merged images of a cell's cameras. Use it in a `with` block. Several cameras need a bag."""

    def __init__(self, path: Path, file: CellFile, options: ReadOptions) -> None:
        self.path, self.options = path, options
        self.calibration_files = list(
            dict.fromkeys(camera.calibration for camera in file.cameras if camera.calibration)
        )
        self._robot_options = [
            replace(options, joint_states=robot.joint_states_topic, prefix=robot.prefix, base_frame=robot.base_frame)
            for robot in file.robots
        ]
        if len(file.cameras) > 1 and (
            without_topic := [camera.name for camera in file.cameras if not camera.depth_topic]
        ):
            raise RecordingError(f"camera {without_topic[0]} needs a depth_topic or a preset in the cell file")
        camera_options = [
            replace(
                self._robot_options[0],
                stream=camera.stream,
                depth_topic=camera.depth_topic or None,
                info_topic=camera.info_topic or None,
            )
            for camera in file.cameras
        ]
        with ExitStack() as stack:
            self.cameras = [stack.enter_context(open_recording(path, own)) for own in camera_options]
            self._bags = [recording for recording in self.cameras if isinstance(recording, BagRecording)]
            if len(self.cameras) > 1 and len({bag.depth_topic for bag in self._bags}) < len(self.cameras):
                raise RecordingError(f"{path} must be a bag in which each camera of the cell has its own depth_topic")
            self.mounts = CameraMounts(file) if self._bags else None
            self._stack = stack.pop_all()
        self.file = self.mounts.file if self.mounts else file
        """The cell to estimate with. The calibrations that need TF or joint states come with each image instead."""
        self.count = sum(recording.count for recording in self.cameras)
        self.continuous = self.cameras[0].continuous
        self.states: list[RobotState | None] = [None] * len(file.robots)
        """Each robot's joint states and TF, once `items` has begun to read a bag."""

    def __enter__(self) -> "CellRecording":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def damage(self) -> str | None:
        """Why not all of it could be read."""
        return next(filter(None, (recording.damage for recording in self.cameras)), None)

    def items(self, robots: Sequence[Robot], joints_only: bool = False) -> Iterator[CellItem]:
        """Every image, in the order of the stamps and then of the cameras. `joints_only` saves reading TF."""
        if not self.mounts:
            if base_frame := self.file.robots[0].base_frame:
                identity = Identity(base_frame=base_frame, renamed_root=self.options.renamed_root)
                self.states[0] = RobotState.without_messages(robots[0].kinematics, identity)
            for frame, truth in self.cameras[0].items(robots[0] if len(robots) == 1 and not joints_only else None):
                yield CellItem(0, frame, [truth] * len(robots))
            return
        readers = [
            TruthReader(
                self._bags[0].bag,
                robot,
                self._robot_options[index],
                self.file.robots[index].name,
                [*robots[:index], *robots[index + 1 :]],
                joints_only and len(self._bags) == 1 and not any(self.mounts.per_image),
            )
            for index, robot in enumerate(robots)
        ]
        self.states = [reader.state for reader in readers]
        streams = [self._timed(camera) for camera in range(len(self._bags))]
        starts = list(filter(None, (next(stream, None) for stream in streams)))
        self._require_one_clock(starts)
        first = next((start.frame.origin for start in starts if start.camera == 0), None)
        merged = heapq.merge(*(chain([start], streams[start.camera]) for start in starts), key=lambda timed: timed[:3])
        for _, _, camera, frame, recorded in merged:
            truths = [reader.at(frame.origin, recorded) for reader in readers]
            if camera == 0 and isinstance(frame, Frame):
                first = frame.origin
            item = CellItem(
                camera, frame, list(truths), first_from_camera(readers[0].state.timeline, first, frame.origin)
            )
            if (calibration := self.mounts.per_image[camera]) and isinstance(frame, Frame):
                base = readers[0].calibrated_base(calibration, frame.origin, truths[0].positions, recorded)
                item = item._replace(calibrated_base=base)
            yield item

    def _timed(self, camera: int) -> Iterator[_TimedFrame]:
        loops = 0
        last = -math.inf
        for frame, recorded in self._bags[camera].timed_frames():
            frame = delayed(frame, self.file.cameras[camera].time_offset)
            if isinstance(frame, Frame):
                if frame.origin.seconds < last - MAX_GAP:
                    loops += 1
                last = frame.origin.seconds
            yield _TimedFrame(loops, frame.origin.nanoseconds, camera, frame, recorded)

    def _require_one_clock(self, starts: list[_TimedFrame]) -> None:
        for start in starts:
            offset = (starts[0].stamp - start.stamp) / 1e9 - (starts[0].recorded - start.recorded)
            if abs(offset) > MAX_GAP:
                entry = self.file.cameras[start.camera]
                raise RecordingError(
                    f"the stamps of camera {entry.name} in {self.path} are on another clock: give it a time_offset of "
                    f"about {entry.time_offset + offset:.3f} in the cell file"
                )
