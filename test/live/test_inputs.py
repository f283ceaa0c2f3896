"""The node with the depth formats, joint states and frame names that drivers really send."""

import io
import struct
import time
from array import array

import numpy as np
import pytest
import trimesh
import yourdfpy
import zstandard
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CompressedImage
from std_msgs.msg import String
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

from dspdh_ros.calibration_file import Calibration
from dspdh_ros.geometry import rigid
from dspdh_ros.outputs.bag_writer import BagWriter
from dspdh_ros.ros.conversion import BUILD
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.names import is_own_output
from dspdh_ros.simulation.simulator import Simulator

pytestmark = pytest.mark.slow
START = 1_700_000_000 * 10**9
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class Driver:
    """Sends one still scene of an xArm7 to a node, with fresh noise each time."""

    def __init__(self, probe, robot, topic="/depth", kind="sensor_msgs/Image", info=True, frame="camera", **parameters):
        self.frame = frame
        self.probe, self.simulator, self.stamp = probe, Simulator(robot, seed=2), START
        self.moment = next(self.simulator.film("moving", 1))
        self._sensor, self.depth = self.simulator.sensor(), self.moment.depth
        self.clouds = probe.listen("/dspdh/keypoints")
        self.reports = probe.listen("/diagnostics", "diagnostic_msgs/DiagnosticArray")
        self.images = probe.advertise(topic, kind, 5)
        if info:
            message = BUILD.camera_info(BUILD.header(0, frame), self.simulator.camera)
            probe.advertise("/camera_info", "sensor_msgs/CameraInfo", LATCHED).publish(message)
        self.message, self.before = (lambda header: BUILD.image(header, self.depth)), lambda: None
        self.node = probe.start(
            "node", model="xarm7", depth_topic="/depth", info_topic="/camera_info", stale_after=30, **parameters
        )
        probe.wait(lambda: self.images.get_subscription_count() and self.reports, "the node")

    def until(self, condition, what, seconds=30):
        def step():
            self.stamp += 10**8
            self.depth = self.simulator.shoot(0, self.moment.scene, self._sensor).depth
            self.before()
            self.probe.spin(0.02)
            self.images.publish(self.message(BUILD.header(self.stamp, self.frame)))
            self.probe.spin(0.08)
            return condition()

        self.probe.wait(step, what, seconds)

    def finds_the_robot(self):
        if not self.clouds:
            return False
        found = np.frombuffer(self.clouds[-1].data, np.float32).reshape(-1, 4)[:, :3]
        return (abs(found - self.simulator.world.keypoints(self.moment.scene)[: len(found)]) < 0.02).mean() > 0.8

    @property
    def report(self):
        status = self.reports[-1].status[0]
        return {"message": status.message, "level": status.level, **{v.key: v.value for v in status.values}}


def test_the_zstd_transport_in_tenths_of_a_millimetre(probe, xarm7):
    driver = Driver(probe, xarm7, "/depth/zstd", "sensor_msgs/CompressedImage", depth_unit=0.0001)
    sent = {}

    def compressed(header):
        counts = sent[header.stamp.sec, header.stamp.nanosec] = (driver.depth * 10.0).clip(0, 65535).astype("<u2")
        data = struct.pack("<II?II", *counts.shape, False, counts.strides[0], 5) + b"16UC1"
        return CompressedImage(
            header=header, format="zstd", data=array("B", data + zstandard.compress(counts.tobytes()))
        )

    driver.message, filtered = compressed, probe.listen("/dspdh/depth_filtered")
    driver.until(lambda: driver.finds_the_robot() and filtered, "a pose and the filtered depth")
    image = filtered[-1]
    counts, back = (
        sent[image.header.stamp.sec, image.header.stamp.nanosec].ravel(),
        np.frombuffer(image.data, np.uint16),
    )
    assert image.encoding == "16UC1" and ((back == counts) | (back == 0)).all() and (back == counts).mean() > 0.8


def test_a_point_cloud_without_camera_info(probe, xarm7):
    driver = Driver(probe, xarm7, kind="sensor_msgs/PointCloud2", info=False)
    rays = driver.simulator.camera.rays(np.argwhere(np.ones(driver.depth.shape))[:, ::-1])

    def cloud(header):
        message = BUILD.cloud(header, "xyz", np.c_[rays, np.ones(len(rays))] * driver.depth.reshape(-1, 1) / 1000)
        message.height, message.width = driver.depth.shape
        return message

    driver.message = cloud
    driver.until(driver.finds_the_robot, "a pose")


@pytest.mark.parametrize(
    ("offset", "parameters", "words"),
    [(-90, {}, "on another clock"), (None, {}, "stamps of zero"), (-3, {"time_offset": -3.0}, "in degrees")],
)
def test_prefixed_joint_states_in_degrees_on_another_topic_and_clock(probe, xarm7, offset, parameters, words):
    joints = probe.advertise("/arm/joint_states", "sensor_msgs/JointState", 10)
    driver = Driver(probe, xarm7, encoders=True, **parameters)
    names, degrees = [f"arm_{name}" for name in xarm7.kinematics.variables], np.degrees(driver.moment.scene.positions)
    driver.before = lambda: joints.publish(
        BUILD.joint_state(0 if offset is None else driver.stamp + offset * 10**9, names, degrees)
    )
    driver.until(lambda: driver.report.get("encoders_used") == "7" and words in driver.report["message"], words)


def test_a_misspelt_base_frame_is_an_error_that_lists_the_frames(probe, xarm7):
    tree = BUILD.transforms(0, ["link_base"], ["camera"], np.eye(4)[None])
    probe.advertise("/tf_static", "tf2_msgs/TFMessage", LATCHED).publish(tree)
    driver = Driver(probe, xarm7, base_frame="base_link", gather_seconds=0.5)
    words = "base_frame base_link is not in TF; its frames are camera, link_base"
    driver.until(lambda: words in driver.report["message"], "the error")
    assert driver.report["level"] == b"\x02"
    client = probe.node.create_client(Trigger, "/dspdh/calibrate")
    probe.wait(client.service_is_ready, "the service")
    answer = client.call_async(Trigger.Request())
    driver.until(answer.done, "the answer")
    assert not answer.result().success and words in answer.result().message


@pytest.mark.parametrize("has_parent", [False, True])
def test_the_calibration_is_published_unless_the_camera_has_a_parent(probe, xarm7, tmp_path, has_parent):
    Calibration(rigid((0, 0, 0), (1, 2, 3))).save(tmp_path / "camera.json")
    edges = [("camera_link", "camera"), ("world", "r1/link_base"), *[("world", "camera_link")] * has_parent]
    tree = BUILD.transforms(0, *zip(*edges, strict=True), np.array([rigid((0, 0, 0), (0.5, 0, 0))] * len(edges)))
    probe.advertise("/tf_static", "tf2_msgs/TFMessage", LATCHED).publish(tree)
    driver = Driver(probe, xarm7, calibration=str(tmp_path / "camera.json"), publish_calibration=True)
    driver.until(lambda: "The calibration is" in driver.node.log, "the log")
    if has_parent:
        assert "camera_link has the parent world" in driver.node.log and probe.node.count_publishers("/tf_static") == 1
        return
    heard = []
    latched = QoSProfile(depth=5, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    probe.node.create_subscription(TFMessage, "/tf_static", lambda message: heard.extend(message.transforms), latched)
    probe.wait(lambda: len(heard) == 3, "the transform")
    (edge,) = (edge for edge in heard if edge.header.frame_id == "r1/link_base")
    assert edge.child_frame_id == "camera_link" and edge.transform.translation.x == pytest.approx(0.5)


def test_the_player_plays_every_camera_of_a_cell(probe, tmp_path):
    build, header = BagWriter.builder, BagWriter.builder.header(START, "camera")
    with BagWriter(tmp_path / "bag") as bag:
        for name in "ab":
            bag.write(f"/{name}/camera_info", START, build.camera_info(header, Camera(4, 4, 5, 5, 2, 2)))
            bag.write(f"/{name}/depth", START, build.image(header, np.ones((4, 4), np.uint16)))
    (tmp_path / "cell.yaml").write_text("cameras: {a: {depth_topic: /a/depth}, b: {depth_topic: /b/depth}}")
    heard = [probe.listen(f"/{name}/depth", "sensor_msgs/Image") for name in "ab"]
    heard.append(probe.listen("/b/camera_info", "sensor_msgs/CameraInfo"))
    probe.start("play", bag=str(tmp_path / "bag"), cell=str(tmp_path / "cell.yaml"), loop=True)
    probe.wait(lambda: all(heard), "both cameras")


def latched_tf(probe, parents, children, *poses):
    probe.advertise("/tf_static", "tf2_msgs/TFMessage", LATCHED).publish(
        BUILD.transforms(0, parents, children, np.array(poses))
    )


def test_a_volatile_publisher_hides_no_latched_transform(probe, xarm7):
    stand = rigid((0, 0, 1), (1, 0, 0))
    latched_tf(probe, ["world"], ["link_base"], stand)
    bridge = probe.advertise("/tf_static", "tf2_msgs/TFMessage", 10)
    driver, joints = Driver(probe, xarm7, base_frame="world"), probe.listen("/dspdh/joint_states")
    mount = stand @ np.linalg.inv(driver.moment.scene.camera_from_base)
    driver.before = lambda: bridge.publish(BUILD.transforms(0, ["world"], ["camera"], mount[None]))
    driver.until(lambda: driver.report.get("camera_pose") == "from TF" and joints and "joint1" in joints[-1].name, "TF")
    assert joints[-1].position[0] == pytest.approx(driver.moment.scene.positions[0], abs=0.05)


def test_images_of_an_x_forward_camera_are_in_an_optical_frame_that_exists_without_a_robot(probe, xarm7):
    heard = [probe.listen(f"/dspdh/{topic}") for topic in ("depth_filtered", "mask", "camera_info", "overlay")]
    driver, transforms = Driver(probe, xarm7, frame="model/link/sensor"), probe.listen("/tf")
    driver.message = lambda header: BUILD.image(header, 3000 + driver.depth % 5)
    driver.until(lambda: all(heard) and transforms, "the images")
    assert {messages[-1].header.frame_id for messages in heard} == {"dspdh/optical_frame"}
    (edge,) = transforms[-1].transforms
    assert (edge.header.frame_id, edge.child_frame_id) == ("model/link/sensor", "dspdh/optical_frame")


def test_a_relay_of_the_estimate_is_not_taken_for_encoders(probe, xarm7):
    relay = probe.advertise("/filled/joint_states", "sensor_msgs/JointState", 10)
    probe.listen("/dspdh/joint_states", callback=relay.publish)
    driver = Driver(probe, xarm7)
    driver.until(driver.finds_the_robot, "a pose")
    end = time.monotonic() + 4
    driver.until(lambda: time.monotonic() > end, "the search for other topics")
    assert driver.report["encoders_checked"] == "0" and not relay.get_subscription_count()


def test_a_hand_eye_calibration_of_the_colour_camera_is_used_and_published(probe, xarm7, tmp_path):
    colour, stand = rigid((0, 0.3, 0), (0.2, 0, 0)), rigid((0, 0, 2), (1, 0, 0))
    latched_tf(probe, ["camera", "world"], ["colour", "link_base"], colour, stand)
    truth = np.linalg.inv(next(Simulator(xarm7, seed=2).film("moving", 1)).scene.camera_from_base)
    Calibration(stand @ truth @ colour, "world", tracking_frame="colour").save(tmp_path / "camera.json")
    driver = Driver(probe, xarm7, calibration=str(tmp_path / "camera.json"), publish_calibration=True)
    joints, edges = probe.listen("/dspdh/joint_states"), []
    probe.node.create_subscription(TFMessage, "/tf_static", lambda message: edges.extend(message.transforms), LATCHED)
    driver.until(lambda: joints and "joint1" in joints[-1].name, "the first joint")
    assert joints[-1].position[0] == pytest.approx(driver.moment.scene.positions[0], abs=0.05)
    driver.until(lambda: edges and edges[-1].child_frame_id == "camera", "the transform")
    assert edges[-1].header.frame_id == "link_base"
    assert edges[-1].transform.translation.x == pytest.approx(truth[0, 3])


def test_the_robot_model_has_a_frame_for_each_link_of_its_urdf(probe, xarm7):
    driver, transforms, urdfs = Driver(probe, xarm7, robot_model=True, tf_prefix="mine"), probe.listen("/tf"), []
    probe.node.create_subscription(String, "/dspdh/robot_description", urdfs.append, LATCHED)
    driver.until(lambda: urdfs and transforms and driver.finds_the_robot(), "the model")
    urdf = yourdfpy.URDF.load(io.StringIO(urdfs[0].data), build_scene_graph=False, load_meshes=False)
    edges = {edge.child_frame_id: edge.transform for edge in transforms[-1].transforms}
    assert list(urdf.link_map) == [f"mine/model/{link}" for link in xarm7.kinematics.links]
    truth = driver.simulator.world.link_poses(driver.moment.scene)
    for link, pose, (_, faces) in zip(urdf.link_map.values(), truth, xarm7.surface.pieces(), strict=True):
        place = edges[link.name].translation
        np.testing.assert_allclose([place.x, place.y, place.z], pose[:3, 3], atol=0.02)
        meshes = [trimesh.load(visual.geometry.mesh.filename.removeprefix("file://")) for visual in link.visuals]
        assert sum(len(mesh.faces) for mesh in meshes) == len(faces)
    assert is_own_output("mine/model/link_base", edges)


@pytest.mark.parametrize(("service", "kind"), [("calibrate", "calibration"), ("learn_scene", "scene")])
def test_frames_go_on_while_a_service_works_and_a_bad_folder_loses_nothing(
    probe, xarm7, tmp_path, monkeypatch, service, kind
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "file").touch()
    joints, arrivals = probe.advertise("/joint_states", "sensor_msgs/JointState", 10), []
    probe.listen("/dspdh/clearance", callback=lambda _: arrivals.append(time.monotonic()))
    driver = Driver(probe, xarm7, output_folder=str(tmp_path / "file/results"), gather_seconds=4.0)
    names, positions = xarm7.kinematics.variables, driver.moment.scene.positions
    driver.before = lambda: joints.publish(BUILD.joint_state(driver.stamp, names, positions))
    driver.until(driver.finds_the_robot, "a pose")
    client = probe.node.create_client(Trigger, f"/dspdh/{service}")
    probe.wait(client.service_is_ready, "the service")
    began, answer = time.monotonic(), client.call_async(Trigger.Request())
    driver.until(answer.done, "the answer", 180)
    times = np.array([began, *(arrival for arrival in arrivals if arrival > began), time.monotonic()])
    # A share of the whole, and not seconds, so that a busy machine slows both alike.
    assert np.diff(times).max() < 0.15 * np.ptp(times)
    (saved,) = tmp_path.glob(f"dspdh-*/{kind}-*")
    message = answer.result().message
    assert not answer.result().success and f"output_folder {tmp_path}/file/results: Not a directory" in message
    assert str(saved) in message and ("static_transform_publisher" in message or "learnt and in use" in message)
