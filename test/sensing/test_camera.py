from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BUILD, camera_yaml

from dspdh_ros import Camera, DspdhError
from dspdh_ros.detection.view import View
from dspdh_ros.errors import FrameError
from dspdh_ros.geometry import rigid
from dspdh_ros.sensing.frames import Stream
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.settings import StreamSettings

KINECT = Camera(512, 424, 365.0, 366.0, 256.0, 207.0)
D = (0.09, -0.27, 0.0, 0.0, 0.09)
small = st.floats(-0.05, 0.05)
lenses = st.one_of(
    st.tuples(st.just(()), st.just(False)),
    st.tuples(st.tuples(small, small, st.floats(-0.003, 0.003), st.just(0.001), small), st.just(False)),
    st.tuples(st.tuples(small, small, st.just(0), st.just(0), small, small, small, small), st.just(False)),
    st.tuples(st.tuples(small, small, st.just(0), st.just(0)), st.just(True)),
)


def info(frame_id="camera", **changes):
    message = BUILD.camera_info(BUILD.header(0, frame_id), KINECT)
    for name, value in changes.items():
        setattr(message, name, value)
    return message


@given(lenses, st.floats(-0.5, 0.5), st.floats(-0.4, 0.4), st.floats(0.3, 9))
def test_rays_undo_projection(lens, x, y, z):
    camera = Camera(640, 480, 500, 505, 321, 238, *lens)
    np.testing.assert_allclose(camera.rays(camera.project(np.array([[x * z, y * z, z]]))), [[x, y]], atol=2e-4)


@given(lenses, st.floats(-3, 3), st.floats(0.8, 2.5))
def test_a_view_of_a_plane_leads_back_to_that_plane(lens, roll, distance):
    source, target = Camera(160, 120, 125, 125, 78, 60, *lens), Camera(24, 16, 20, 20, 11.5, 7.5)
    rays = source.rays(np.indices((120, 160))[::-1].reshape(2, -1).T.astype(float))
    plane = (2 / (1 - 0.3 * rays[:, 0] + 0.1 * rays[:, 1])).reshape(120, 160).astype(np.float32)
    view = View.towards(np.array([0.2, -0.1, 2]), rigid((0, 0, roll))[:3, 1], distance)
    depth = view.resample(DepthImage.of(plane, source), target)
    pixels = np.argwhere(depth > 0.25)[:, ::-1]
    points = view.to_camera(np.column_stack([target.rays(pixels), np.ones(len(pixels))]) * depth[depth > 0.25, None])
    assert len(points) > 100
    np.testing.assert_allclose(points @ (-0.3, 0.1, 1), 2, atol=0.012)


def test_every_way_of_saying_no_reading_is_none_in_a_view():
    camera, floats = Camera(6, 1, 5, 5, 2.5, 0), np.array([[np.nan, np.inf, -np.inf, -1, 0, 1.5]], np.float32)
    for depth in (floats, np.array([[0, 65535, 0, 0, 0, 1500]], np.uint16)):
        np.testing.assert_allclose(View().resample(DepthImage.of(depth, camera), camera), [[0, 0, 0, 0, 0, 1.5]])


@given(st.lists(st.floats(), min_size=9, max_size=9), st.lists(st.floats(), max_size=15), st.booleans())
def test_any_info_gives_a_usable_camera_or_a_frame_error(k, d, rectified):
    with suppress(FrameError), np.errstate(all="ignore"):
        camera = Camera.from_info(info(k=np.array(k), d=np.array(d)), rectified)
        depth = View().resample(DepthImage.of(np.ones((424, 512), np.uint16), camera), Camera(8, 8, 5, 5, 3.5, 3.5))
        assert np.isfinite(depth).all()


def test_a_lens_that_folds_does_not_see_far_outside_its_field():
    assert not Camera(512, 424, 365, 365, 256, 207, (-0.3, 0, 0, 0, 0)).sees(np.array([[1.8, 0, 1.0]]))[0]


def test_binning_and_roi():
    roi = BUILD.make("sensor_msgs/RegionOfInterest", x_offset=56, y_offset=7, width=400, height=300)
    assert Camera.from_info(info(roi=roi, binning_x=2, binning_y=2)) == Camera(200, 150, 182.5, 183, 100, 100)


def test_a_rectified_image_takes_p_and_no_distortion():
    message = info(d=np.array(D), p=np.array([350, 0, 250, 0, 0, 351, 200, 0, 0, 0, 1, 0.0]))
    assert Camera.from_info(message, rectified=True) == Camera(512, 424, 350, 351, 250, 200)
    assert Camera.from_info(message).distortion == D


def test_orbbecs_plumb_bob_with_eight_terms_keeps_them_all():
    assert Camera.from_info(info(d=np.array([*D, 0.1, 0.2, 0.3]))).distortion == (*D, 0.1, 0.2, 0.3)


@pytest.mark.parametrize("k", [np.zeros(9), np.full(9, np.nan), np.full(9, np.inf)])
@pytest.mark.parametrize("rectified", [False, True])
def test_an_uncalibrated_camera_is_refused(k, rectified):
    with pytest.raises(FrameError, match="not calibrated"):
        Camera.from_info(info(k=k), rectified)


def test_an_image_of_another_size_is_refused():
    with pytest.raises(FrameError, match=r"960x540 but .* 512x424"):
        DepthImage.of(np.zeros((540, 960), np.uint16), KINECT)


@pytest.mark.parametrize(
    ("topic", "frame_id", "rectified"),
    [
        ("/kinect2/sd/image_depth_rect", "kinect2_ir_optical_frame", True),
        ("/kinect2/sd/image_depth_rect/compressed", "x", True),
        ("/kinect2/sd/image_depth/compressedDepth", "kinect2_ir_optical_frame", False),
        ("/depth", "kinect2_ir_optical_frame", True),
        ("/camera/camera/aligned_depth_to_color/image_raw", "camera_color_optical_frame", True),
        ("/depth/image_raw", "depth_camera_link", False),
        ("/direct/depth", "camera", False),
    ],
)
def test_distortion_is_applied_only_to_raw_images(topic, frame_id, rectified):
    stream = Stream(topic, StreamSettings())
    stream.add_info(info(d=np.array(D)))
    frame = stream.frame(BUILD.image(BUILD.header(1, frame_id), np.zeros((424, 512), np.uint16)))
    assert frame.camera.distortion == (() if rectified else D)


@pytest.mark.parametrize(
    ("frame_id", "name", "x_forward"),
    [
        ("", "from_info", False),
        ("/camera", "camera", False),
        ("rgbd_camera/link/rgbd_camera", "rgbd_camera/link/rgbd_camera", True),
        ("cell/left/depth_camera_link", "cell/left/depth_camera_link", False),
        ("cell/left/camera_optical_frame", "cell/left/camera_optical_frame", False),
    ],
)
def test_frame_ids(frame_id, name, x_forward):
    stream = Stream("/depth", StreamSettings())
    stream.add_info(info("from_info"))
    origin = stream.origin(BUILD.image(BUILD.header(1, frame_id), np.zeros((2, 2), np.uint16)))
    assert (origin.frame_id, origin.x_forward) == (name, x_forward)


TYPED = "image_width: 512\nimage_height: '424'\ncamera_matrix: [[3.65e2, 0, 256], [0, 366, 207], [0, 0, 1]]\n"
ECHOED = "header:\n  frame_id: x\nheight: 424\nwidth: 512\nd: []\nk: [365, 0, 256, 0, 366, 207, 0, 0, 1]\n---\n"


@pytest.mark.parametrize(
    "content",
    [
        camera_yaml(KINECT).encode(),
        camera_yaml(KINECT).replace("\n", "\r\n").encode("utf-8-sig"),
        camera_yaml(KINECT).replace("\n", "\r\n").encode("utf-16"),
        TYPED.encode(),
        ECHOED.encode(),
    ],
)
def test_camera_files_as_people_save_them(tmp_path, content):
    (tmp_path / "camera.yaml").write_bytes(content)
    assert Camera.from_file(tmp_path / "camera.yaml") == KINECT


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TYPED + "distortion_coeficients: [0.1, 0, 0, 0]", "unknown key 'distortion_coeficients'"),
        (TYPED + "image_width: 640", "given twice"),
        (TYPED.replace("3.65e2", "365,5"), "camera_matrix must hold 9"),
        (TYPED.replace("image_width: 512", ""), "image_width"),
        ("just words", "key: value"),
        ("a: [", "not valid YAML"),
    ],
)
def test_a_bad_camera_file_names_its_fault(tmp_path, content, cause):
    (tmp_path / "camera.yaml").write_text(content)
    with pytest.raises(DspdhError, match=cause):
        Camera.from_file(tmp_path / "camera.yaml")


@given(st.integers(0, 250), st.integers(0, 9), st.text(":-[]{},'\"&*!#|>?\n\t .e019x", max_size=6))
def test_a_mangled_camera_file_loads_or_is_refused(tmp_path_factory, at, cut, insert):
    path, text = tmp_path_factory.getbasetemp() / "mangled.yaml", camera_yaml(KINECT, D)
    path.write_text(text[:at] + insert + text[at + cut :])
    with suppress(DspdhError):
        assert Camera.from_file(path).fx >= 1
