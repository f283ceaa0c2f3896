"""Opening whatever a user names as a source."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from dspdh_ros.errors import RecordingError
from dspdh_ros.recordings.bag import existing, is_bag
from dspdh_ros.recordings.bag_recording import BagRecording
from dspdh_ros.recordings.images import ImageRecording, image_files
from dspdh_ros.recordings.recording import ReadOptions, Recording
from dspdh_ros.recordings.simba import PARAMETERS, Simba

T = TypeVar("T")


def open_recording(path: Path, options: ReadOptions | None = None) -> Recording:
    """A bag, a SimBa folder, an image or a folder of images."""
    path, options = existing(path), options or ReadOptions()
    if is_bag(path):
        return BagRecording(path, options)
    if options.tf_pose or options.prefix:
        raise RecordingError(f"{path} is no bag, so it has no TF frames for --tf-pose or --prefix")
    if (path / PARAMETERS).exists():
        return Simba(path)
    if image_files(path):
        return ImageRecording(path, options)
    raise RecordingError(f"{path} is no bag (.db3, .mcap, .bag), SimBa folder or depth image (.png, .tiff, .npy)")


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Decode the next image while the caller works on this one."""
    with ThreadPoolExecutor(1) as thread:
        pending = thread.submit(next, items, None)
        while (item := pending.result()) is not None:
            pending = thread.submit(next, items, None)
            yield item
