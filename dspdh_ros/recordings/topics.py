"""Finding the depth image, its camera_info and the joint states among a bag's topics."""

import re
from contextlib import closing
from os.path import commonpath
from pathlib import Path
from typing import Any

from dspdh_ros.cell_file import CameraEntry, CellFile, RobotEntry
from dspdh_ros.errors import FrameError, RecordingError
from dspdh_ros.recordings.bag import Bag, existing, is_bag
from dspdh_ros.sensing.cloud import cloud_points, is_cloud
from dspdh_ros.sensing.decoding import decode_message
from dspdh_ros.sensing.frames import COMPRESSED, image_topic, info_beside
from dspdh_ros.sensing.names import is_own_output

_INFRARED = re.compile(r"(^|[/_])(ir|infra\w*|intensity|amplitude|confidence)([/_]|$)")


def _named(bag: Bag, wanted: str, choices: list[str], what: str) -> str:
    for topic in choices:
        if wanted.strip("/") in (topic.strip("/"), image_topic(topic).strip("/")):
            return topic
    raise RecordingError(f"{bag.path} has no {what} topic {wanted}; it has {', '.join(choices) or 'none'}")


def _only(bag: Bag, candidates: list[str], what: str, option: str) -> str:
    if len(candidates) > 1:
        raise RecordingError(f"{bag.path} has several {what} topics; choose with {option}: {', '.join(candidates)}")
    return candidates[0]


def _why_not_depth(message: Any) -> str | None:
    try:
        if message is not None:
            (cloud_points if is_cloud(message) else decode_message)(message)
    except FrameError as error:
        return str(error) if error.kind == "encoding" else None
    return None


def depth_topic(bag: Bag, wanted: str | None) -> str:
    """The one depth topic. Infrared is 16-bit too, so names with "depth" go first. Point clouds come last."""
    # Raw images sort before their compressed copies, and those in the order of `COMPRESSED`.
    images = sorted(bag.of_type("Image", "CompressedImage"), key=lambda topic: [*map(topic.endswith, COMPRESSED[::-1])])
    clouds = bag.of_type("PointCloud2")
    if wanted:
        return _named(bag, wanted, images + clouds, "image")
    refusals = {topic: _why_not_depth(bag.first(topic)) for topic in images}
    candidates = [topic for topic in images if not refusals[topic]]
    if all(_INFRARED.search(topic) for topic in candidates):
        refusals |= {topic: _why_not_depth(bag.first(topic)) for topic in clouds}
        candidates = [topic for topic in clouds if not refusals[topic]] or candidates
    if not candidates:
        found = "; ".join(f"on {topic} {why}" for topic, why in refusals.items())
        raise RecordingError(f"{bag.path} has no depth images: {found or 'its topics are ' + ', '.join(bag.types)}")
    candidates = [topic for topic in candidates if "depth" in topic.lower()] or candidates
    streams = {image_topic(topic): topic for topic in reversed(candidates)}  # The best copy of each is kept.
    return _only(bag, sorted(streams.values()), "depth", "--depth-topic")


def info_topic(bag: Bag, depth: str, wanted: str | None) -> str:
    """The camera_info beside the image. Another camera's would give a wrong pose, so it is never guessed.

    A point cloud needs none, so the answer may then be "".
    """
    infos, image = bag.of_type("CameraInfo"), image_topic(depth)
    if wanted:
        return _named(bag, wanted, infos, "camera_info")
    for sibling in (info_beside(depth), f"{image}/camera_info"):
        if sibling in infos:
            return sibling
    frames = {topic: getattr(getattr(bag.first(topic), "header", None), "frame_id", "") for topic in (depth, *infos)}
    related = [topic for topic in infos if frames[topic] and frames[topic] == frames[depth]]
    related = related or [topic for topic in infos if "depth" in commonpath([f"/{topic}", f"/{image}"]).lower()]
    if depth in bag.of_type("PointCloud2") and len(related) != 1:
        return ""
    if not related:
        others = f"; or choose with --info-topic: {', '.join(infos)}" if infos else ""
        raise RecordingError(
            f"{bag.path} has no camera_info for {depth}: give the calibration with --camera FILE{others}"
        )
    return _only(bag, related, "camera_info", "--info-topic")


def joint_topics(bag: Bag, wanted: str | None) -> list[str]:
    """The topics that may hold a robot's joint states: the wanted one, or all but this package's. "" asks for none."""
    topics = bag.of_type("JointState")
    if wanted is None:
        return [topic for topic in topics if not is_own_output(topic, bag.types)]
    return [_named(bag, wanted, topics, "joint states")] if wanted else []


def camera_topics(bag: Bag, camera: CameraEntry) -> tuple[str, str]:
    """The bag's depth topic and camera_info topic for one camera."""
    depth = depth_topic(bag, camera.depth_topic)
    return depth, info_topic(bag, depth, camera.info_topic)


def node_topics(path: Path, depth: str | None, info: str | None, cell: str = "") -> dict[str, str]:
    """The node's topic parameters for a bag. It chooses among several joint states topics by itself.

    With a cell file, they are the first camera's, and it is checked that the bag has every camera.
    """
    if not is_bag(path := existing(path)):
        raise RecordingError(f"{path} is no bag (.db3, .mcap, .bag, or a folder of them)")
    with closing(Bag(path)) as bag:
        file = CellFile.load(cell, CameraEntry("", depth or "", info or ""), RobotEntry())
        found = [camera_topics(bag, camera) for camera in file.cameras]
        topics = {"depth_topic": found[0][0], "info_topic": found[0][1]}
        if len(file.robots) == 1 and len(joints := joint_topics(bag, None)) == 1:
            topics["joint_states_topic"] = joints[0]
        return topics
