import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support import ROOT, dspdh

from dspdh_ros import Camera, Cell, Monitor, Pose, Status
from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import look_at, rigid
from dspdh_ros.outputs import overlay
from dspdh_ros.outputs.captions import ALARM, OUTLINES, captions, robot_colour
from dspdh_ros.reasons import Reason
from dspdh_ros.robot.raster import render
from dspdh_ros.safety.clearance import Clearance

PINHOLE = Camera(640, 480, 400, 400, 322, 236)
ANGLES = np.array([0.3, -0.2, 0, 0.9, 0, 1.1, 0])
ASIDE = rigid((0, 0.42, 0)) @ look_at(np.array([0.4, -1.3, 0.5]), np.array([0.2, 0, 0.3]))
"""The robot is near the image's right edge, where a lens distorts most."""


def posed(robot, camera_from_base=ASIDE):
    links = robot.kinematics.forward(ANGLES, camera_from_base)
    keypoints = robot.locate(links)[: len(robot.names)]
    return replace(Pose.unknown(robot, Status.TRACKING), fitted_poses=links, link_poses=links, keypoints=keypoints)


def blank(camera):
    return np.zeros((camera.height, camera.width), np.uint16)


def pixels_of(picture, colour, below=60):
    """(N, 2) columns and rows, without the captions."""
    rows, columns = np.nonzero((abs(picture.astype(int) - colour) < 25).all(2))
    return np.column_stack([columns, rows])[rows > below]


def silhouette(robot, links, camera, shape):
    """Through the lens the other way round: each pixel of the picture looks up its ray in a fine pinhole image."""
    fine = Camera(2400, 1800, 800, 800, 1200, 900)
    shown = np.flatnonzero(robot.essential)
    hit = (render(robot.surface, links[shown], fine, shown).depth > 0).astype(np.uint8)
    pixels, scale = np.indices(shape)[::-1].reshape(2, -1).T, shape[1] / camera.width
    rays = camera.rays(pixels / scale if scale < 1 else (pixels + 0.5) / scale - 0.5)
    where = (rays * 800 + (1200, 900)).astype(np.float32).reshape(*shape, 2)
    return cv2.remap(hit, where, None, cv2.INTER_NEAREST)


@pytest.mark.parametrize(
    "camera",
    [
        PINHOLE,
        replace(PINHOLE, distortion=(-0.3, 0.1, 0.002, -0.001, 0)),
        replace(PINHOLE, distortion=(0.12, 0, 0, 0, 0)),
        replace(PINHOLE, distortion=(0.02, 0, 0, 0), fisheye=True),
        Camera(320, 240, 200, 200, 160, 120),
        Camera(1280, 720, 700, 700, 640, 360),
    ],
    ids=["pinhole", "barrel", "pincushion", "fisheye", "enlarged", "thinned"],
)
def test_the_outline_lies_on_the_robots_edge_through_any_lens(xarm7, camera):
    pose = posed(xarm7)
    picture = overlay.draw(xarm7, blank(camera), camera, replace(pose, keypoints=pose.keypoints + np.array([0, 0, -9])))
    inside = silhouette(xarm7, pose.fitted_poses, camera, picture.shape[:2])
    drawn = (picture == overlay.BONE).all(2)
    drawn[:60] = False
    edge = (inside > 0) & (cv2.erode(inside, None) == 0)
    assert picture.shape[1] == 640 and edge.sum() > 300
    assert np.percentile(cv2.distanceTransform((~drawn).astype(np.uint8), cv2.DIST_L2, 3)[edge], 98) <= 1.5
    assert cv2.distanceTransform(1 - inside, cv2.DIST_L2, 3)[drawn].max() <= 3


@pytest.mark.parametrize("place", [(0, 0, -2), (9, 0, 1), (0, 0, 0), (0, 0, 1e4)])
def test_a_robot_behind_beside_or_round_the_camera_is_no_error(xarm7, place):
    picture = overlay.draw(xarm7, blank(PINHOLE), PINHOLE, posed(xarm7, rigid(translation=place)))
    assert picture.shape == (480, 640, 3) and (not any(place) or len(pixels_of(picture, overlay.BONE)) < 10)


def test_each_robot_has_its_colour_and_the_nearest_point_and_the_attachments_are_drawn(xarm7, tmp_path):
    (tmp_path / "tool.yaml").write_text("attachments: [{link: link7, box: [0.1, 0.1, 0.1], xyz: [0, 0, 0.1]}]")
    poses = [posed(xarm7, rigid((0, -0.84, 0)) @ ASIDE), posed(xarm7)]
    robots = {"left": {"model": "xarm7", "attachments": str(tmp_path / "tool.yaml")}, "right": {"model": "xarm7"}}
    monitor = Monitor(Cell({"robots": robots}))
    look = monitor.look_at_cell(blank(PINHOLE), PINHOLE, poses, 0, np.eye(4), 0.0)
    point = np.array([0, 0.5, 1.2])
    near = Clearance(0.2, "", "link7", poses[1].keypoints[-1], point, 0.2, "seen")
    picture = overlay.draw_result([xarm7] * 2, look, [Clearance(math.inf), near], ["left", "right"])
    left, right, tool = (pixels_of(picture, rgb, 90) for rgb in (*map(robot_colour, (0, 1)), OUTLINES["attachment"]))
    assert left[:, 0].max() < 320 < right[:, 0].min() and len(tool) > 10 and tool[:, 0].max() < 320
    column, row = PINHOLE.project(point[None])[0].astype(int)
    assert tuple(picture[row, column]) == ALARM


def test_the_captions_say_why_something_is_missing(xarm7):
    def said(pose, clearance=None):
        return [text for text, _ in captions(0, "left", pose, clearance, 2)]

    lost = Pose.unknown(xarm7, Status.NO_ROBOT, reason=Reason.LOST)
    assert said(lost) == ["left: no pose", Reason.LOST.about("left")]
    assert overlay.draw(xarm7, blank(PINHOLE), PINHOLE, lost)[20:50].any()
    missing = dict.fromkeys(["joint4", "joint5", "joint6"], Reason.HIDDEN) | {"joint7": Reason.NOT_OBSERVABLE}
    assert said(replace(posed(xarm7), missing=missing), Clearance(math.nan, Reason.SCENE_MOVED)) == [
        "left: 6/6 keypoints",
        "no clearance (scene_moved)",
        "not known (hidden): joint4, joint5 and 1 more",
        "not known (not_observable): joint7",
    ]
    near = Clearance(0.139, "", "link5", limit="view_edge")
    assert said(posed(xarm7), near)[1] == "clearance 0.13 m, from link5 to the edge of the view"


def test_a_calibration_is_drawn_as_far_as_the_joints_are_known(xarm7, tmp_path):
    angles = dict(zip(xarm7.kinematics.variables, ANGLES, strict=True))
    whole, part, base = (
        overlay.draw_calibration(xarm7, blank(PINHOLE), PINHOLE, ASIDE, known)
        for known in (angles, angles | {"joint4": math.nan}, {})
    )
    counts = [len(pixels_of(picture, overlay.BONE)) for picture in (whole, part, base)]
    assert counts[0] > 1.2 * counts[1] and counts[1] > 1.2 * counts[2] > 0
    overlay.save(whole, tmp_path / "a.PNG")
    np.testing.assert_array_equal(cv2.imread(str(tmp_path / "a.PNG"))[..., ::-1], whole)
    with pytest.raises(DspdhError, match=r"must end in \.png or \.jpg"):
        overlay.save(whole, tmp_path / "a.pdf")


@pytest.mark.slow
def test_a_cells_video_has_a_tile_for_each_camera_at_the_first_ones_rate(tmp_path):
    cell, cameras = ROOT / "config/cells/two_by_two.yaml", ["--sensor", "kinect2", "--sensor", "realsense"]
    rates = ["--fps", 30, "--fps", 15]
    assert dspdh("simulate", "--cell", cell, *cameras, *rates, "--frames", 10, "--out", tmp_path / "bag") == 0
    assert dspdh("run", tmp_path / "bag", "--cell", cell, "--video", tmp_path / "a.avi") == 0
    player = cv2.VideoCapture(str(tmp_path / "a.avi"))
    pictures = [player.read()[1] for _ in range(10)]
    assert player.get(cv2.CAP_PROP_FPS) == 30 and not player.grab() and pictures[-1].shape == (424, 1024, 3)
    for tile in np.hsplit(pictures[-1][90:].astype(int), 2):
        assert (tile[..., 2] - tile[..., 0] > 60).sum() > 50, "no amber outline"
