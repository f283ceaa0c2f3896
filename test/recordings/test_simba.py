import json

import cv2
import numpy as np
from support import dspdh, write_simba

from dspdh_ros.recordings.sources import open_recording
from dspdh_ros.simulation.simulator import Simulator


def test_a_synthetic_folder_is_scored(tmp_path, baxter):
    simulator = Simulator(baxter, "kinect2_hd", seed=10)
    folder = write_simba(tmp_path / "simba", simulator, list(simulator.film("moving", 2)))
    assert dspdh("eval", folder, "--json", tmp_path / "out.json") == 0
    figures = json.loads((tmp_path / "out.json").read_text())
    assert figures["frames_scored"] == 2 and figures["add_cm"] < 0.5 and figures["reported"] > 0.9


def test_a_real_folder_places_joints_as_the_authors_do(tmp_path, baxter):
    sequence = tmp_path / "left/day/seq0"
    for folder in ("kinect/DEPTH16_REGISTERED", "joints"):
        (sequence / folder).mkdir(parents=True)
    cv2.imwrite(str(sequence / "kinect/DEPTH16_REGISTERED/1600000000100_depth.png"), np.ones((1080, 1920), np.uint16))
    (sequence / "joints/head_pose.txt").write_text("1600000000000,9,9,9,0,0,0,1\n1600000000110,0,0,0.7,0,0,0,1\n")
    camera = {"tr_camera_to_base": [-2, 0.5, -2], "tilt_angle": 30, "offset": 0}
    parameters = {"rgb": {"fx": 1000, "fy": 1000, "cx": 950, "cy": 530}, "tx_depth_to_rgb": 0.1, "left": camera}
    (tmp_path / "camera_params.json").write_text(json.dumps(parameters))
    ((frame, truth),) = open_recording(tmp_path).items(baxter)
    # The camera is panned 45 degrees to face the base, 8**0.5 m away and 0.5 m below, and tilted 30 degrees down.
    ahead, cos, sin = 8**0.5, 3**0.5 / 2, 0.5
    for name, up in (("base", -0.5), ("head", 0.2)):
        wanted = (0.1, -(cos * up + sin * ahead), cos * ahead - sin * up)
        np.testing.assert_allclose(truth.keypoints[baxter.names.index(name)], wanted, atol=1e-9)
    assert frame.origin.seconds == 1600000000.1 and frame.camera.cx == 950
