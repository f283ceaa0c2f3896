import shutil
import sqlite3
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from support import BUILD, camera_yaml, dspdh, read_csv

from dspdh_ros import Camera, DspdhError
from dspdh_ros.calibration_file import Calibration
from dspdh_ros.outputs.bag_writer import BagWriter
from dspdh_ros.outputs.simulated import DEPTH, INFO
from dspdh_ros.recordings.bag import Bag
from dspdh_ros.recordings.recording import ReadOptions
from dspdh_ros.recordings.sources import open_recording

ROS2, ROS1 = get_typestore(Stores.ROS2_JAZZY), get_typestore(Stores.ROS1_NOETIC)
ROS1.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"))
FILE, MESSAGE, STORAGE = (rosbag2.CompressionMode[name] for name in ("FILE", "MESSAGE", "STORAGE"))
MCAP, SQLITE = rosbag2.StoragePlugin.MCAP, rosbag2.StoragePlugin.SQLITE3


def records(source):
    with closing(Bag(source)) as bag:
        return [(topic, bag.types[topic], time, data) for topic, time, data in bag.raw(bag.types)]


def write(writer, entries, store=ROS2):
    connections = {}
    with writer:
        for topic, kind, time, data in entries:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=store)
            writer.write(connections[topic], time, data if store is ROS2 else ROS2.cdr_to_ros1(data, kind))


def as_ros2(entries, path, storage=SQLITE, mode=None):
    writer = rosbag2.Writer(path, version=9, storage_plugin=storage)
    if mode:
        writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    write(writer, entries)
    return path


def as_ros1(entries, path, compression=None):
    writer = rosbag1.Writer(path.with_suffix(".bag"))
    if compression:
        writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    write(writer, entries, ROS1)
    return path.with_suffix(".bag")


def as_humble(entries, path):
    file = next(as_ros2(entries, path).glob("*.db3"))
    with closing(sqlite3.connect(file)) as database:
        database.executescript("DROP TABLE message_definitions; UPDATE schema SET schema_version = 3")
    (path / "metadata.yaml").unlink()
    return file


def as_split(entries, path, metadata=True):
    whole = yaml.safe_load((as_ros2(entries, path) / "metadata.yaml").read_text())
    next(path.glob("*.db3")).unlink()
    for name, part in (("part_2", entries[:50]), ("part_10", entries[50:])):
        shutil.move(next(as_ros2(part, path.with_name(name)).glob("*.db3")), path)
    whole["rosbag2_bagfile_information"]["relative_file_paths"] = ["part_2.db3", "part_10.db3"]
    (path / "metadata.yaml").write_text(yaml.safe_dump(whole)) if metadata else (path / "metadata.yaml").unlink()
    return path


def as_reindexed(entries, path, storage):
    metadata = as_ros2(entries, path, storage) / "metadata.yaml"
    content = yaml.safe_load(metadata.read_text())
    content["rosbag2_bagfile_information"]["storage_identifier"] = ""
    metadata.write_text(yaml.safe_dump(content))
    return path


FORMS = {
    "reindexed mcap": lambda e, p: as_reindexed(e, p, MCAP),
    "reindexed db3": lambda e, p: as_reindexed(e, p, SQLITE),
    "mcap": lambda e, p: as_ros2(e, p, MCAP),
    "bare mcap": lambda e, p: next(as_ros2(e, p, MCAP, STORAGE).glob("*.mcap")),
    "compressed file": lambda e, p: as_ros2(e, p, SQLITE, FILE),
    "compressed messages": lambda e, p: as_ros2(e, p, SQLITE, MESSAGE),
    "Humble's bare db3": as_humble,
    "split": as_split,
    "split, without metadata": lambda e, p: as_split(e, p, False),
    "ROS 1": as_ros1,
    "ROS 1, lz4": lambda e, p: as_ros1(e, p, "LZ4"),
}


def read(path, robot=None, **options):
    with open_recording(path, ReadOptions(**options)) as recording:
        return list(recording.items(robot)), recording.damage


@pytest.mark.parametrize("form", FORMS)
def test_every_kind_of_bag_gives_the_same_frames_and_truth(bag, film, baxter, tmp_path, form):
    (simulator, moments), (items, damage) = film, read(FORMS[form](records(bag), tmp_path / "copy"), baxter)
    assert len(items) == 30 and damage is None
    for (frame, truth), moment in zip(items, moments, strict=True):
        np.testing.assert_array_equal(frame.depth, moment.depth)
        np.testing.assert_allclose(truth.keypoints, simulator.world.keypoints(moment.scene)[:16], atol=1e-9)
        assert frame.camera == simulator.camera


@pytest.mark.parametrize("form", ["sqlite", "mcap", "bare mcap", "ROS 1", "ROS 1, lz4"])
@pytest.mark.slow
def test_a_bag_that_was_cut_off_is_used_as_far_as_it_goes(bag, film, tmp_path, capsys, form):
    path = FORMS.get(form, as_ros2)(records(bag), tmp_path / "copy")
    if path.is_dir():
        (path / "metadata.yaml").unlink()
    file = next(path.iterdir()) if path.is_dir() else path
    file.write_bytes(cut := file.read_bytes()[: int(0.7 * file.stat().st_size)])
    assert dspdh("run", path, "--csv", tmp_path / "out.csv", "--keypoints-only") == 2
    assert "cut off or damaged" in capsys.readouterr().err.splitlines()[-1]
    rows = read_csv(tmp_path / "out.csv")
    assert 12 <= len(rows) <= 21 and rows[-1]["status"] == "tracking" and file.read_bytes() == cut


def test_a_database_whose_recorder_was_killed_gives_the_messages_in_its_log(bag, tmp_path):
    source = shutil.copy(next(bag.glob("*.db3")), tmp_path / "open.db3")
    (tmp_path / "crash").mkdir()
    with closing(sqlite3.connect(source)) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0;"
            "INSERT INTO messages (topic_id, timestamp, data) SELECT topic_id, timestamp + 1e9, data FROM messages"
        )
        for suffix in ("", "-wal"):
            shutil.copy(f"{source}{suffix}", tmp_path / "crash")
    items, damage = read(tmp_path / "crash")
    assert len(items) == 60 and "not closed" in damage


@pytest.fixture(scope="module")
def tiny_bags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    entries = records(small_bag(folder / "source", {"/depth": np.ones((4, 4), np.uint16)}, ["/camera_info"]))
    return [FORMS[form](entries, folder / str(n)) for n, form in enumerate(("bare mcap", "Humble's bare db3", "ROS 1"))]


@settings(max_examples=settings().max_examples // 5)
@given(st.integers(0, 2), st.floats(0, 1), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 255)), max_size=6))
def test_a_mangled_bag_is_read_or_refused(tiny_bags, which, keep, changes):
    data = bytearray(tiny_bags[which].read_bytes())
    for place, value in changes:
        data[int(place * (len(data) - 1))] = value
    path = tiny_bags[which].with_stem("mangled")
    path.write_bytes(data[: int(2 * keep * len(data))])
    with suppress(DspdhError):
        assert len(read(path)[0]) <= 3


def small_bag(path, images, infos):
    with BagWriter(path) as writer:
        for stamp in (1, 2, 3):
            for topic, pixels in images.items():
                writer.write(topic, 10 * stamp, BUILD.image(BUILD.header(stamp, "depth"), pixels))
        for topic in infos:  # once, late, and with another stamp
            writer.write(topic, 25, BUILD.camera_info(BUILD.header(99, topic), Camera(4, 4, len(topic), 5, 2, 2)))
    return path


def test_topics_are_found_by_themselves(tmp_path):
    depth = np.ones((4, 4), np.uint16)
    images = {"/k/depth/image": depth, "/k/ir/image": depth * 2, "/k/color/image": np.zeros((4, 4, 3), np.uint8)}
    items, _ = read(small_bag(tmp_path / "bag", images, ["/k/color/camera_infos", "/k/depth/camera_info"]))
    assert [(item.frame.depth[0, 0], item.frame.camera.fx) for item in items] == [(1, len("/k/depth/camera_info"))] * 3


def test_a_cloud_without_camera_info_is_taken_before_infrared_and_after_depth(tmp_path):
    rows, columns = np.mgrid[:8, :8]
    points = np.stack([(columns - 3) / 10, (rows - 4) / 10, np.ones((8, 8))], 2).reshape(-1, 3) * 2
    cloud = replace(BUILD.cloud(BUILD.header(1, "depth"), "xyz", points), width=8, height=8)
    for name, depth in (("ir", 2.0), ("depth", 7)):
        with BagWriter(tmp_path / name) as writer:
            writer.write("/lidar", 1, BUILD.cloud(cloud.header, "xyz", points))
            writer.write("/k/points", 1, cloud)
            writer.write(f"/k/{name}/image", 1, BUILD.image(cloud.header, np.full((8, 8), 7, np.uint16)))
            writer.write(
                f"/k/{name}/camera_info", 1, BUILD.camera_info(BUILD.header(1, ""), Camera(8, 8, 10, 10, 3, 4))
            )
        ((frame, _),), _ = read(tmp_path / name)
        assert frame.depth[0, 0] == depth and frame.camera.fx == pytest.approx(10, abs=1e-3)


def test_what_is_ambiguous_or_missing_lists_the_candidates(tmp_path):
    depth = np.ones((4, 4), np.uint16)
    path = small_bag(tmp_path / "bag", {"/a/depth": depth, "/b/depth": depth * 2}, ["/b/camera_info"])
    for options, words in (
        ({}, "/a/depth, /b/depth"),
        ({"depth_topic": "/c"}, "no image topic /c"),
        ({"depth_topic": "/a/depth"}, "--camera"),
    ):
        with pytest.raises(DspdhError, match=words):
            read(path, **options)
    assert read(path, depth_topic="b/depth")[0][0].frame.depth[0, 0] == 2
    (tmp_path / "a.yaml").write_text(camera_yaml(Camera(4, 4, 7, 7, 2, 2)))
    assert read(path, depth_topic="/a/depth", camera=tmp_path / "a.yaml")[0][0].frame.camera.fx == 7
    with pytest.raises(DspdhError, match="colour image"):
        read(small_bag(tmp_path / "colour", {"/image": np.zeros((4, 4, 3), np.uint8)}, []))


def test_truth_from_prefixed_joint_states_with_an_offset_and_a_calibration(film, baxter, tmp_path):
    simulator, moments = film
    names = [f"r1/{name}" for name in baxter.kinematics.variables[1:]]  # the head's pan moves no keypoint
    with BagWriter(tmp_path / "bag") as writer:
        for number, moment in enumerate(moments[:4]):
            stamp = 10**9 * (1 + 10 * number)
            writer.write(INFO, stamp, BUILD.camera_info(BUILD.header(stamp, "c"), simulator.camera))
            writer.write(DEPTH, stamp, BUILD.image(BUILD.header(stamp, "c"), moment.depth))
            for side in (-1, 1) if number else ():
                state = BUILD.joint_state(
                    stamp + 2 * 10**8 + side * 10**7, names, moment.scene.positions[1:] + side * 0.01
                )
                writer.write("/robot/state", stamp, state)
    pose = np.linalg.inv(moments[0].scene.camera_from_base)
    items, _ = read(
        tmp_path / "bag",
        baxter,
        prefix="r1/",
        time_offset=0.2,
        joint_states="/robot/state",
        calibration=Calibration(pose),
    )
    assert np.isnan(items[0].truth.keypoints[7]).all()
    for item, moment in zip(items[1:], moments[1:], strict=False):
        np.testing.assert_allclose(item.truth.keypoints, simulator.world.keypoints(moment.scene)[:16], atol=1e-9)
