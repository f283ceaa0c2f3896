"""A camera's messages to frames: units, the zstd transport, point clouds, and other cameras on the same topics."""

import gzip
import struct
from dataclasses import replace

import numpy as np
import pytest
import zstandard
from support import BUILD

from dspdh_ros.geometry import BODY_FROM_OPTICAL
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.depth import metres
from dspdh_ros.sensing.frames import Frame, Stream
from dspdh_ros.sensing.infos import are_two_devices
from dspdh_ros.settings import StreamSettings

CAMERA = Camera(64, 48, 55.0, 57.0, 30.2, 25.1)
COUNTS = np.random.default_rng(0).integers(900, 3000, (48, 64)).astype(np.uint16)
COUNTS[5:9, 7:30] = 0


def stream_of(camera=CAMERA, frame="cam", **settings):
    stream = Stream("/depth", StreamSettings(**settings))
    if camera:
        stream.add_info(BUILD.camera_info(BUILD.header(1, frame), camera), 0.0)
    return stream


def image(frame="cam", pixels=COUNTS):
    return BUILD.image(BUILD.header(1, frame), pixels)


@pytest.mark.parametrize("unit", [0.001, 0.0001, 0.0002, 0.00025, 0.01])
def test_integers_count_the_depth_unit_and_go_back_out_unchanged(unit):
    counts = np.where(COUNTS.max() == COUNTS, 65535, COUNTS).astype(np.uint16)
    frame = stream_of(depth_unit=unit).frame(image(pixels=counts))
    np.testing.assert_allclose(metres(frame.depth), np.where(counts < 65535, counts, 0) * unit, rtol=1e-6)
    sent = frame.as_sent(frame.depth)
    assert sent.dtype == np.uint16 and (sent == counts)[counts < 65535].all()


def test_floats_are_metres_whatever_the_depth_unit():
    depth = (COUNTS / 1000).astype(np.float32)
    frame = stream_of(depth_unit=0.0002).frame(image(pixels=depth))
    np.testing.assert_array_equal(frame.as_sent(frame.depth), depth)


def zstd(pixels, encoding, compress=zstandard.compress, big=False):
    rows = np.pad(pixels.astype(pixels.dtype.newbyteorder(">" if big else "<")), ((0, 0), (0, 2)))
    head = struct.pack("<II?II", *pixels.shape, big, rows.strides[0], len(encoding)) + encoding.encode()
    data = np.frombuffer(head + compress(rows.tobytes()), np.uint8)
    return BUILD.make("sensor_msgs/CompressedImage", header=BUILD.header(1, "cam"), format="zstd", data=data)


@pytest.mark.parametrize("compress", [zstandard.compress, gzip.compress])
@pytest.mark.parametrize(("encoding", "big"), [("16UC1", False), ("mono16", True), ("32FC1", False)])
def test_the_zstd_transport_is_read_with_either_codec(compress, encoding, big):
    pixels = (COUNTS / 1000).astype(np.float32) if encoding == "32FC1" else COUNTS
    message = zstd(pixels, encoding, compress, big)
    np.testing.assert_array_equal(stream_of().frame(message).depth, pixels)
    for length in (0, 10, 19, 30, len(message.data) // 2):
        assert stream_of().frame(replace(message, data=message.data[:length])).error.kind == "truncated"


def test_a_colour_image_over_zstd_is_named():
    assert "colour image" in str(stream_of().frame(zstd(COUNTS, "rgb8")).error)


def points_of(camera, depth=COUNTS / 1000):
    pixels = np.argwhere(np.ones(depth.shape))[:, ::-1].astype(float)
    rays = np.column_stack([camera.rays(pixels), np.ones(len(pixels))]).reshape(*depth.shape, 3)
    return rays * np.where(depth > 0, depth, np.nan)[..., None]


def cloud(points, frame="cam", kind="<f4", names="xyz"):
    layout = np.dtype([("rgb", "<u4"), *((name, kind) for name in names), ("padding", "u1", 3)])
    packed = np.zeros(points.shape[:2], layout)
    for name in names:
        packed[name] = points[..., "xyz".index(name)]
    datatype = {"f4": 7, "f8": 8, "i2": 3}[kind[1:]]
    return BUILD.make(
        "sensor_msgs/PointCloud2",
        header=BUILD.header(1, frame),
        height=points.shape[0],
        width=points.shape[1],
        fields=[
            BUILD.make("sensor_msgs/PointField", name=n, offset=layout.fields[n][1], datatype=datatype) for n in names
        ],
        is_bigendian=kind[0] == ">",
        point_step=layout.itemsize,
        row_step=packed.strides[0],
        data=packed.reshape(-1).view(np.uint8),
    )


@pytest.mark.parametrize("stated", [None, CAMERA, replace(CAMERA, fx=80.0), Camera(128, 96, 110, 114, 61, 51)])
@pytest.mark.parametrize(
    ("kind", "names", "x_forward"), [("<f4", "xyz", False), (">f8", "zxy", False), ("<f4", "xyz", True)]
)
def test_an_organised_cloud_gives_its_depth_and_its_own_intrinsics(stated, kind, names, x_forward):
    points = points_of(CAMERA) @ BODY_FROM_OPTICAL[:3, :3].T if x_forward else points_of(CAMERA)
    frame = stream_of(stated).frame(cloud(points, kind=kind, names=names))
    np.testing.assert_allclose(metres(frame.depth), COUNTS / 1000, atol=1e-6)
    np.testing.assert_allclose(frame.camera.matrix, CAMERA.matrix, atol=1e-3)
    assert frame.origin.x_forward == x_forward and not frame.camera.distortion


def test_a_cloud_of_millimetres_or_from_a_distorting_lens_is_read():
    frame = stream_of(None).frame(cloud(np.nan_to_num(points_of(CAMERA) * 1000).round(), kind="<i2"))
    np.testing.assert_array_equal(frame.depth, COUNTS)
    lens = replace(CAMERA, distortion=(-0.15, 0.04, 0.002, -0.001, 0.0))
    found, points = stream_of(None).frame(cloud(points_of(lens))).camera, points_of(lens)[20:].reshape(-1, 3)
    np.testing.assert_allclose(found.project(points), lens.project(points), atol=0.05)


@pytest.mark.parametrize("nearest", [0.5, 2.0])
@pytest.mark.parametrize(
    "lens",
    [
        Camera(1024, 1024, 504.6, 504.7, 521.3, 510.2, (5.24, 3.33, 6e-5, -4e-5, 0.17, 5.57, 5.05, 0.89)),
        Camera(512, 512, 252.1, 252.2, 258.0, 254.6, (0.62, 0.11, 3e-5, 5e-5, 0.004, 0.96, 0.25, 0.025)),
        Camera(2048, 1536, 972.0, 971.8, 1025.1, 778.4, (0.71, -2.9, 5e-4, -2e-4, 1.6, 0.58, -2.73, 1.54)),
        Camera(1280, 720, 607.1, 607.0, 641.7, 365.2, (0.44, -2.62, -3e-4, -5e-4, 1.59, 0.32, -2.45, 1.52)),
        Camera(640, 480, 290.0, 290.5, 318.0, 243.0, (-0.01, 0.04, -0.04, 0.007), fisheye=True),
    ],
    ids=["wide", "binned", "colour", "720p", "fisheye"],
)
def test_a_cloud_in_whole_millimetres_from_a_wide_lens_is_read(lens, nearest):
    depth = np.random.default_rng(0).uniform(nearest, 1.5 * nearest, (lens.height, lens.width)).round(3)
    exact = points_of(lens, depth)
    exact[np.hypot(exact[..., 0], exact[..., 1]) > 1.75 * depth] = np.nan  # The lens takes in 120 degrees.
    stream = stream_of(None)
    frame = stream.frame(cloud(exact.round(3)))
    pixels = np.argwhere(np.isfinite(exact[..., 0]))[::97]
    misses = np.linalg.norm(frame.camera.project(exact[tuple(pixels.T)]) - pixels[:, ::-1], axis=1)
    assert np.quantile(misses, 0.9) < 0.3 and misses.max() < 1
    assert stream.frame(cloud((1.1 * exact).round(3))).camera is frame.camera
    assert "before any transform" in str(stream.frame(cloud(exact + np.array([0.1, 0, 0]))).error)


def test_a_clouds_camera_is_kept_through_noise_and_blank_clouds_but_follows_a_change():
    stream, blank = stream_of(None), cloud(np.zeros((48, 64, 3)))
    assert stream.frame(blank).error.kind == "no_points"
    first = stream.frame(cloud(points_of(CAMERA))).camera
    assert stream.frame(cloud(points_of(CAMERA, COUNTS[::-1] / 777))).camera is first is stream.frame(blank).camera
    assert stream.frame(cloud(points_of(replace(CAMERA, fx=70.0)))).camera.fx == pytest.approx(70, abs=0.01)


def test_clouds_that_are_no_depth_image_are_refused_with_the_cause():
    points = points_of(CAMERA)
    short = cloud(points)
    for message, words in (
        (cloud(points.reshape(1, -1, 3)), "not organised"),
        (cloud(points + np.array([0.4, -0.7, 0.3])), "before any transform"),
        (cloud(points, names="xy"), "no x, y and z"),
        (replace(short, data=short.data[:999]), "cut short"),
    ):
        assert words in str(stream_of(None).frame(message).error)


def test_a_second_cameras_images_are_refused_until_the_first_falls_silent():
    stream, other = stream_of(frame="left_optical"), replace(CAMERA, fx=90.0)
    for tick in range(90):
        now = tick / 30
        stream.add_info(BUILD.camera_info(BUILD.header(1, "right_optical"), other), now)
        assert stream.frame(image("left_optical"), now).camera == CAMERA
        assert stream.frame(image("right_optical"), now).error.kind == "other_camera"
    assert all("right_optical" in stream.warnings[key] for key in ("other_camera", "other_info"))
    assert stream.newest([image("left_optical"), image("right_optical")]).header.frame_id == "left_optical"
    assert stream.frame(image("right_optical"), now + 1.1).camera == other and not stream.warnings


def test_a_calibration_may_change_but_not_alternate():
    stream, other = stream_of(), replace(CAMERA, fx=90.0)

    def after(camera, now):
        stream.add_info(BUILD.camera_info(BUILD.header(1, "cam"), camera), now)
        return stream.frame(image(), now)

    assert after(other, 0.1).camera == other
    assert {after((CAMERA, other)[tick % 2], tick / 10).error.kind for tick in range(2, 30)} == {"two_infos"}
    assert after(other, 4.1).camera == other


@pytest.mark.parametrize(
    ("of_image", "of_info", "two"),
    [
        ("camera1_optical", "camera2_optical", True),
        ("camera_depth_optical_frame", "side_camera_depth_optical_frame", True),
        ("left/camera_link", "right/camera_optical", True),
        ("camera_depth_optical_frame", "", False),
        ("", "0", False),
        ("head_camera_depth_frame", "head_camera_depth_optical_frame", False),
        ("robot1/camera_optical", "camera_optical", False),
        ("head_camera_optical", "robot/link3/rgbd", False),
        ("kinect2_ir_optical_frame", "kinect2_link", False),
    ],
)
def test_only_a_camera_info_of_plainly_another_device_is_refused(of_image, of_info, two):
    frame = stream_of(frame=of_info).frame(image(of_image), 0.0)
    assert are_two_devices(of_image, of_info) == two
    assert frame.error.kind == "other_info" if two else isinstance(frame, Frame)


def test_the_colour_cameras_info_is_used_with_a_warning():
    stream = stream_of(frame="camera_color_optical_frame")
    assert stream.frame(image("camera_depth_optical_frame")).camera == CAMERA
    assert "registered to colour" in stream.warnings["other_info"]
