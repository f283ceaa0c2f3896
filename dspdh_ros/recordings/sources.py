"""Opening whatever a user names as a source."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dspdh_ros.errors import RecordingError
from dspdh_ros.recordings.bag import is_bag
from dspdh_ros.recordings.bag_recording import BagRecording
from dspdh_ros.recordings.images import ImageRecording, image_files
from dspdh_ros.recordings.recording import Item, ReadOptions, Recording
from dspdh_ros.recordings.simba import PARAMETERS, Simba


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
