"""Files as people type and save them give the values of a clean file, or an error with the cause."""

import json
from contextlib import suppress
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_arm

from dspdh_ros import Camera, DspdhError
from dspdh_ros.calibration_file import Calibration
from dspdh_ros.cell_file import CameraEntry, CellFile, RobotEntry
from dspdh_ros.robot.importer import import_robot
from dspdh_ros.robot.robot_file import read_robot_file
from dspdh_ros.typed_files import flag, numbers, read_mapping

TEXT = '# 90° für\ntool:\n  name: "Gehäuse"\n  xyz: [-0.5, 0, 1e-3]\n  links:\n    - a\n'
CONTENT = {"tool": {"name": "Gehäuse", "xyz": [-0.5, 0, 0.001], "links": ["a"]}}
LENS = Camera(640, 480, 525, 526, 319.5, 239.5, (0.1, -0.2, 0, 0, 0.03))
K, D = "[525, 0, 319.5, 0, 526, 239.5, 0, 0, 1]", "[0.1, -0.2, 0, 0, 0.03]"
ECHO = f"header:\n  stamp: {{sec: 1}}\nwidth: 640\nheight: 480\nk: {K}\nd: {D}\n---\n"
POSE = np.array([[0, 0, -1, 1.5], [1, 0, 0, 0.25], [0, -1, 0, 0.75], [0, 0, 0, 1]])


@pytest.fixture
def save(tmp_path):
    def write(content):
        (tmp_path / "file.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "file.yaml"

    return write


@pytest.mark.parametrize(
    "content",
    [
        *(TEXT.replace("\n", "\r\n").encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-32", "cp1252")),
        TEXT.replace("\n", "\r"),
        TEXT.replace("  ", "\t").replace(": ", ":\t"),
        TEXT.replace(" ", "\u00a0").replace("tool", "\u200btool"),
        TEXT.replace('"Gehäuse"', "\u201eGehäuse\u201c")
        .replace("-0", "\u22120")
        .replace("- a", "\u2013 \u2018a\u2019"),
        TEXT.replace("-0", "\u20130").encode("cp1252"),
        f"---\n---\n{TEXT}...\n",
        TEXT.replace("  xyz", "\txyz"),
        f"```yaml\n{TEXT}```\n",
        json.dumps(CONTENT, indent="\t").replace("{", "{\n\t// a note: 1", 1),
        json.dumps(CONTENT, separators=(",", ":")),
    ],
    ids=range(14),
)
def test_one_file_saved_in_many_ways(save, content):
    assert read_mapping(save(content)) == CONTENT


def test_yaml_guesses_nothing(save):
    content = read_mapping(save("names: [no, on, 1:30, 007, 1.10, 0x1F, 2024-01-02, Bob\u2019s]\nten: 010\nno: off"))
    assert list(map(str, content["names"])) == ["no", "on", "1:30", "007", "1.10", "0x1F", "2024-01-02", "Bob\u2019s"]
    assert content["ten"] == 10 and flag(content["no"], "no") is False


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("xyz: [0, 0, 1]\n---\nxyz: [0, 0, 2]", "2 documents"),
        ("xyz: [0,5, 0, 1]", "3 numbers, but has 4: write decimals with a point"),
        ("xyz:\n- 0,5\n- 0\n- 1", "write decimals with a point"),
        ("xyz: {radius: 0,05}", "line 1: write decimals with a point"),
        ("xyz: [0, 1:30, 1]", "'1:30'"),
        ("xyz: [0, true, 1]", "'True'"),
        ("xyz: [0, .nan, 1]", "'.nan'"),
        ("xyz: [0, 1e999, 1]", "'1e999'"),
        ("xyz: [0, 0, 5 cm]", "'cm'"),
        ("xyz: [[0, 0], [1]]", "different lengths"),
        ("xyz:", "has nothing"),
        ("xyz:1", "space after each colon"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not valid YAML"),
        (b" " * 4_000_001, "over 4 MB"),
    ],
    ids=range(14),
)
def test_what_is_ambiguous_is_refused(save, content, cause):
    with pytest.raises(DspdhError, match=cause):
        numbers(read_mapping(save(content))["xyz"], "xyz", 3)


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
@pytest.mark.parametrize("names", [("camera_matrix", "distortion_coefficients"), ("cameraMatrix", "dist_coeffs")])
def test_opencvs_own_files(tmp_path, suffix, names):
    storage = cv2.FileStorage(str(path := tmp_path / f"camera.{suffix}"), cv2.FILE_STORAGE_WRITE)
    entries = {"calibration_time": "Mon 1:30", "image_width": 640, "image_height": 480, "errors": np.ones((4, 1))}
    for name, value in {**entries, names[0]: LENS.matrix, names[1]: np.array([LENS.distortion]).T}.items():
        storage.write(name, value)
    storage.release()
    assert Camera.from_file(path) == LENS
    path.write_text(path.read_text().replace(names[1], "lens").replace("errors", "zerrors"))
    with pytest.raises(DspdhError, match="unknown key"):  # its distortion must not be dropped
        Camera.from_file(path)


@pytest.mark.parametrize(
    "content", [ECHO + ECHO.replace("sec: 1", "sec: 2"), ECHO.replace(K, "[525 0 319.5; 0 526 239.5; 0 0 1]")]
)
def test_a_dump_of_many_messages_and_matlabs_notation(save, content):
    assert Camera.from_file(save(content)) == LENS


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (K, "[525, 0, 0, 0, 526, 0, 320.5, 240.5, 1]", "camera_matrix is transposed"),
        ("---", "p: [525, 0, 0, 0, 526, 0, 319.5, 239.5, 1, 0, 0, 0]", "projection_matrix is transposed"),
        (K, "[525, 526, 319.5, 239.5, 0, 0, 0, 0, 1]", "rows must begin"),
        (K, "[1.93, 0, 319.5, 0, 1.93, 239.5, 0, 0, 1]", "in pixels"),
        ("width: 640\nheight: 480", "width: 320\nheight: 240", "not inside an image of 320x240"),
        ("640", "640.5", "whole number"),
        (D, "[0,1, -0,2, 0, 0, 0,03]", "write decimals with a point"),
        (D, "{rows: 1, cols: 5, data: [0.1, -0.2, 0, 0]}", "cols: 5, must hold 5 numbers, but has 4"),
        ("---", f"camera_matrix: {K}", "given twice"),
        ("---", "roi: {x_ofset: 8}", "unknown key 'x_ofset'"),
        ("---\n", "---\n" + ECHO.replace("525", "530"), "different cameras"),
    ],
    ids=range(11),
)
def test_a_camera_that_would_be_misread_is_refused(save, old, new, cause):
    with pytest.raises(DspdhError, match=cause):
        Camera.from_file(save(ECHO.replace(old, new)))


def test_a_typed_calibration(save):
    rows = "".join(f"\t- {' '.join(map(str, row))}\n" for row in POSE)
    calibration = Calibration.load(save(f"base_from_camera:\n{rows}base_frame: 01\ndepth_scale: '1e0'\nformat: 1.0"))
    np.testing.assert_allclose(calibration.base_from_camera, POSE, atol=1e-9)
    assert (calibration.base_frame, calibration.depth_scale) == ("01", 1)


@pytest.mark.parametrize(
    ("pose", "cause"),
    [
        (POSE.T, "transposed"),
        (POSE + 999 * POSE * (np.arange(4) == 3) * (np.arange(4) < 3)[:, None], "millimetres"),
        (POSE * (1, -1, 1, 1), "mirrored"),
        (POSE[:3], "16 numbers, but has 12"),
    ],
)
def test_a_calibration_that_would_be_misread_is_refused(save, pose, cause):
    with pytest.raises(DspdhError, match=cause):
        Calibration.load(save(json.dumps({"base_from_camera": pose.tolist()})))


def test_xacro_arguments_arrive_as_typed(tmp_path, save):
    (tmp_path / "a.xacro").write_text(
        '<robot xmlns:xacro="http://www.ros.org/wiki/xacro"><xacro:arg name="tool" default="true"/>'
        f'<xacro:include filename="{write_arm(tmp_path)}"/>'
        "<seen>$(arg tool) $(arg a) $(arg b) [$(arg c)]</seen></robot>"
    )
    file = read_robot_file(save("urdf: .\\a.xacro\nxacro_arguments: {tool: no, a: no, b: 1.10, c: }"))
    assert ElementTree.fromstring(file.urdf.text).findtext("seen") == "false no 1.10 []"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("xacro_arguments: {lenght: 0.3}", "no argument 'lenght'; its arguments are length"),
        ("xacro_arguments:\n  length: 0,3", "decimals"),
        ("camera_distance: [800, 2500]", "metres"),
        ("camera_distance: '12'", "2 numbers"),
        ("helpers: [{name: tip, link: hand, offset: [0, 0, 120]}]", "metres"),
        ("helpers: [{name: tip, link: hand, ofset: [0, 0, 0.1]}]", "unknown key 'ofset'"),
        ("helpers: [{name: tip, link: }]", "the link of keypoint tip is empty"),
        ("optional_links:\n  -", "an entry of `optional_links` is empty"),
        ("up: [0, 0, 0]", "direction"),
    ],
)
def test_a_robot_file_that_would_be_misread_is_refused(tmp_path, save, line, cause):
    with pytest.raises(DspdhError, match=cause):
        import_robot(save(f"urdf: {write_arm(tmp_path)}\n{line}"))


CELL = 'cameras:\n  on:\n    time_offset: -2e-2 # 30°\nrobots:\n  left: {prefix: 01, attachments: "tools\\\\a.yaml"}\n'


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_cell_file_from_a_word_processor(tmp_path, save, encoding):
    text = CELL.replace("  ", "\t").replace("-2", "\u20132").replace('"', "\u201d").replace("\n", "\r\n")
    cell = CellFile.load(save(text.encode(encoding)), CameraEntry(), RobotEntry(model="ur5"))
    assert cell.cameras == (CameraEntry("on", time_offset=-0.02),)
    assert cell.robots == (RobotEntry("left", "ur5", prefix="01", attachments=str(tmp_path / "tools/a.yaml")),)


@pytest.mark.parametrize(
    ("old", "new", "cause"), [("-2e-2", "-0,02", "decimals"), ("robots", "---\nrobots", "2 documents")]
)
def test_a_cell_file_that_would_be_misread_is_refused(save, old, new, cause):
    with pytest.raises(DspdhError, match=cause):
        CellFile.load(save(CELL.replace(old, new)), CameraEntry(), RobotEntry())


@given(st.integers(0, 150), st.integers(0, 9), st.text(":-[]{},'\"&*!#|>?<%\n\t .e019x\0\u2212", max_size=6))
def test_a_mangled_calibration_loads_or_is_refused(tmp_path_factory, at, cut, insert):
    path = tmp_path_factory.getbasetemp() / "mangled.json"
    text = json.dumps({"format": 1, "base_from_camera": POSE.tolist(), "encoder_offsets": {"a": 0.1}, "frames": 3})
    path.write_text(text[:at] + insert + text[at + cut :], "utf-8")
    with suppress(DspdhError):
        assert np.linalg.det(Calibration.load(path).base_from_camera) == pytest.approx(1)
