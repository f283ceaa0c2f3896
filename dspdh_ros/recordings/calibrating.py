"""Calibrating a cell's cameras from a recording."""

import math
from collections import Counter

import numpy as np
from tqdm import tqdm

from dspdh_ros.calibration.calibrator import TooFewFramesError
from dspdh_ros.calibration.cell_calibrator import CellCalibrator, CellResult
from dspdh_ros.cell import Cell
from dspdh_ros.errors import FrameError, RecordingError
from dspdh_ros.recordings.cell_recording import CellRecording
from dspdh_ros.recordings.diagnosis import FrameSample, diagnose
from dspdh_ros.recordings.sources import read_ahead
from dspdh_ros.sensing.frames import BadFrame, Frame


def calibrate(recording: CellRecording, cell: Cell, frames: int) -> CellResult:
    """Calibrate each camera from at most `frames` of its images, which are spread evenly over the recording."""
    calibrator = CellCalibrator(cell, recording.continuous)
    counts: Counter[int] = Counter()
    faults: dict[int, FrameError] = {}
    samples = [FrameSample() for _ in cell.camera_names]
    strides = [math.ceil(camera.count / frames) for camera in recording.cameras]
    unknown = [np.full(len(robot.kinematics.variables), np.nan) for robot in cell.robots]
    items = tqdm(read_ahead(recording.items(cell.robots)), total=recording.count, unit="frame", disable=None)
    for camera, frame, truths, *_ in items:
        readings = [truth.positions if truth else none for truth, none in zip(truths, unknown, strict=True)]
        if cell.file.is_named and isinstance(frame, Frame):
            stamp = frame.origin.seconds if recording.continuous else None
            try:
                cell.step(camera, frame.depth, frame.camera, stamp, readings, [None] * len(readings))
            except FrameError as error:
                frame = BadFrame(frame.origin, error)
        wanted = counts[camera] % strides[camera] == 0
        counts[camera] += 1
        if fault := calibrator.add(camera, frame, readings[0], wanted):
            faults[camera] = fault
        elif wanted and isinstance(frame, Frame):
            samples[camera].add(frame)
    result = calibrator.result(recording.states[0])
    for camera, name in enumerate(cell.camera_names):
        reasons = Counter(frame.reason for frame in calibrator.calibrators[camera].left_out)
        if name in result.refusals and not samples[camera].frames:
            result.refusals[name] = RecordingError(f"no frame of {recording.path} can be used: {faults.get(camera)}")
        elif isinstance(result.refusals.get(name), TooFewFramesError) and reasons.total() == calibrator.frames(camera):
            cause = diagnose(samples[camera].frames, cell.estimators[0], reasons)
            result.refusals[name] = TooFewFramesError(f"{result.refusals[name]}\n{cause}")
    return result
