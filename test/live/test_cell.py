"""The node with a cell file."""

import numpy as np
import pytest
from support import ROOT

from dspdh_ros.cell_file import CameraEntry, CellFile, RobotEntry
from dspdh_ros.outputs.simulated import camera_messages
from dspdh_ros.ros.conversion import BUILD
from dspdh_ros.sensing.frames import nanoseconds
from dspdh_ros.simulation.cell import CellSimulator

pytestmark = pytest.mark.slow
START, PATH = 1_700_000_000 * 10**9, ROOT / "config/cells/two_by_two.yaml"


def test_two_cameras_and_two_robots_and_a_camera_that_stops(probe, xarm7):
    simulator, file = (
        CellSimulator([xarm7] * 2, ["kinect2"] * 2, [30, 30]),
        CellFile.load(PATH, CameraEntry(), RobotEntry()),
    )
    clouds = [probe.listen(f"/dspdh/{name}/keypoints") for name in ("left", "right")]
    transforms, masks = probe.listen("/tf"), probe.listen("/dspdh/side/mask")
    reports = probe.listen("/diagnostics", "diagnostic_msgs/DiagnosticArray")
    for camera in ("front", "side"):
        probe.advertise(f"/{camera}/depth/camera_info", "sensor_msgs/CameraInfo")
        probe.advertise(f"/{camera}/depth/image_rect", "sensor_msgs/Image")
    probe.start("node", cell=str(PATH), stale_after=2.0)
    probe.wait(lambda: reports and all(p.get_subscription_count() for p in probe.publishers.values()), "the node")
    probe.spin(1.5)
    moments = simulator.film(400)

    def play(cameras, until):
        for moment in (moment for moment in moments if moment.camera in cameras):
            stamp, entry = START + round(moment.seconds * 1e9), file.cameras[moment.camera]
            for topic, message in camera_messages(BUILD, entry, simulator.cameras[0], moment.depth, stamp, False):
                probe.publishers[topic].publish(message)
                probe.spin(0.005)
            probe.wait(lambda s=stamp: all(c and nanoseconds(c[-1].header.stamp) == s for c in clouds), "the poses", 30)
            if until():
                break
        assert until()
        for heard, truth in zip(clouds, simulator.keypoints(moment.seconds), strict=True):
            found = np.frombuffer(heard[-1].data, np.float32).reshape(-1, 4)[:, :3]
            assert heard[-1].header.frame_id == "front_depth_optical_frame" and np.nanmax(abs(found - truth)) < 0.03

    def states():
        return {status.name.removeprefix("dspdh: "): status.message.split(";")[0] for status in reports[-1].status}

    well = {"pose": "tracking", "left": "tracking", "right": "tracking", "front": "ok", "side": "ok"}
    play({0, 1}, lambda: states() == well and masks)
    frames = {edge.child_frame_id for edge in transforms[-1].transforms}
    assert {"dspdh/left/link4", "dspdh/right/link4/origin", "dspdh/side"} <= frames
    assert masks[-1].header.frame_id == "side_depth_optical_frame" and any(masks[-1].data)
    play({1}, lambda: states() == well | {"front": "silent"} and "camera front" in reports[-1].status[0].message)
    play({0, 1}, lambda: states() == well)
