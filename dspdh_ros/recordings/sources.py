"""Opening whatever a user names as a source, and running it through the estimator."""

import logging
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dspdh_ros.errors import FrameError, RecordingError
from dspdh_ros.estimator import Estimator
from dspdh_ros.pose import Pose, Status
from dspdh_ros.recordings.bag import is_bag
from dspdh_ros.recordings.bag_recording import BagRecording
from dspdh_ros.recordings.images import ImageRecording, image_files
from dspdh_ros.recordings.recording import Item, ReadOptions, Recording
from dspdh_ros.recordings.simba import PARAMETERS, Simba
from dspdh_ros.sensing.frames import BadFrame

_log = logging.getLogger(__name__)


def open_recording(path: Path, options: ReadOptions | None = None) -> Recording:
    """A bag, a SimBa folder, an image or a folder of images."""
    options = options or ReadOptions()
    path = path.parent if path.name == "metadata.yaml" else path
    if not path.exists():
        raise RecordingError(f"no such file or folder: {path}")
    if is_bag(path):
        return BagRecording(path, options)
    if (path / PARAMETERS).exists():
        return Simba(path)
    if image_files(path):
        return ImageRecording(path, options)
    raise RecordingError(f"{path} is no bag (.db3, .mcap, .bag), SimBa folder or depth image (.png, .tiff, .npy)")


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Decode the next image while the caller works on this one."""
    with ThreadPoolExecutor(1) as thread:
        pending = thread.submit(next, items, None)
        while item := pending.result():
            pending = thread.submit(next, items, None)
            yield item


def replay(
    recording: Recording, estimator: Estimator, truth: bool = False, tf_pose: bool = False
) -> Iterator[tuple[Item, Pose]]:
    """A pose for every image, bad ones included. With `tf_pose`, the recording supplies the camera's pose.

    Raises `RecordingError` at the end if no image could be used.
    """
    faults: Counter[str] = Counter()
    estimator.reset()
    for item in read_ahead(recording.items(estimator.robot if truth or tf_pose else None)):
        frame = item.frame
        try:
            if isinstance(frame, BadFrame):
                raise frame.error
            if tf_pose and item.truth:
                estimator.take_camera_pose(item.truth.camera_from_base)
            pose = estimator.estimate(frame.depth, frame.camera, frame.origin.seconds if recording.continuous else None)
        except FrameError as error:
            faults[error.kind] += 1
            if faults.total() >= recording.count:
                raise RecordingError(f"no frame of {recording.path} can be used: {error}") from error
            if faults[error.kind] == 1 or faults[error.kind] % 1000 == 0:
                _log.warning(
                    "Bad frame at %.3f s (%d of its kind so far): %s", frame.origin.seconds, faults[error.kind], error
                )
            item = item._replace(frame=BadFrame(frame.origin, error))
            pose = Pose.unknown(estimator.robot, Status.BAD_FRAME, frame.origin.seconds)
        yield item, pose
