"""The node as its own process, judged by what a subscriber receives."""

import json
import re
import signal
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xacro
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import DescribeParameters, SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import String
from std_srvs.srv import Trigger
from support import ROOT, csv_points, dspdh, read_csv, write_arm

from dspdh_ros.geometry import BODY_FROM_OPTICAL, from_quaternion, rigid
from dspdh_ros.outputs.simulated import DEPTH, INFO
from dspdh_ros.robot.cache import load_robot
from dspdh_ros.ros.conversion import BUILD
from dspdh_ros.sensing.frames import nanoseconds
from dspdh_ros.simulation.simulator import Simulator

pytestmark = pytest.mark.slow
START = 1_700_000_000 * 10**9
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def points(cloud):
    return np.frombuffer(cloud.data, np.float32).reshape(-1, 4)[:, :3]


def matrix(transform):
    t, q = transform.translation, transform.rotation
    return from_quaternion(np.array([q.x, q.y, q.z, q.w]), (t.x, t.y, t.z))


class Rig:
    """A driver for one node, in step with it: each frame waits for its answer."""

    def __init__(self, probe, camera, *listened, qos=5, name="/dspdh", arguments=(), **parameters):
        self.probe, self.camera, self.name = probe, camera, name
        self.clouds = probe.listen(f"{name}/keypoints")
        self.reports = probe.heard["/diagnostics"] or probe.listen("/diagnostics", "diagnostic_msgs/DiagnosticArray")
        self.heard = {topic: probe.listen(topic.replace("~", name)) for topic in listened}
        self.connect(qos)
        parameters = {"depth_topic": "/depth", "info_topic": "/camera_info", "stale_after": 30, **parameters}
        self.node = probe.start("node", *arguments, **{k: v for k, v in parameters.items() if v is not None})

    def connect(self, qos):
        self.images = self.probe.advertise("/depth", "sensor_msgs/Image", qos)
        self.infos = self.probe.advertise("/camera_info", "sensor_msgs/CameraInfo", qos)

    def ready(self):
        self.probe.wait(lambda: self.images.get_subscription_count() and self.report, "the node")
        self.probe.spin(1.5)
        return self

    def send(self, depth, stamp, frame_id="camera", camera=None, frozen=False):
        header, count = BUILD.header(stamp, frame_id), len(self.clouds)
        if isinstance(depth, np.ndarray) and not frozen:  # a real camera never repeats an image
            self.sent = depth = depth.copy()
            depth[0, 0] = 0 if depth.dtype == np.float32 else count % 100
        self.infos.publish(BUILD.camera_info(BUILD.header(7, frame_id), camera or self.camera))
        self.probe.spin(0.005)
        self.images.publish(BUILD.image(header, depth) if isinstance(depth, np.ndarray) else depth)
        self.probe.wait(lambda: len(self.clouds) > count, "a pose", 30)
        return points(self.clouds[-1])

    def last(self, topic):
        """The topic's message for the frame that was answered last. DDS may have to send it again."""
        heard, stamp = self.heard[topic], self.clouds[-1].header.stamp
        self.probe.spin(0.2)

        def header(message):
            return (getattr(message, "markers", None) or getattr(message, "transforms", [message]))[0].header

        self.probe.wait(lambda: heard and header(heard[-1]).stamp == stamp, topic, 10)
        return heard[-1]

    @property
    def report(self):
        ours = [array.status[0] for array in self.reports if array.status[0].name == f"{self.name[1:]}: pose"]
        return {"message": ours[-1].message, **{v.key: v.value for v in ours[-1].values}} if ours else {}

    def call(self, kind, service, during=lambda: None, **request):
        client = self.probe.node.create_client(kind, f"{self.name}/{service}")
        self.probe.wait(client.service_is_ready, service)
        self.probe.spin(0.3)
        answer, deadline = client.call_async(kind.Request(**request)), time.monotonic() + 120
        while not answer.done() and time.monotonic() < deadline:
            during()
            self.probe.spin(0.01)
        return answer.result()


def test_every_output_of_a_tracked_robot_and_the_same_numbers_as_the_cli(probe, film, bag, tmp_path):
    simulator, moments = film
    assert dspdh("run", bag, "--csv", tmp_path / "a.csv") == 0
    rig = Rig(
        probe,
        simulator.camera,
        "/tf",
        "~/skeleton",
        "~/overlay",
        "~/joint_states",
        "~/base_pose",
        "~/surface",
        "~/uncertainty",
        "~/joint_uncertainty",
    ).ready()
    found = [rig.send(moment.depth, stamp := START + round(moment.seconds * 1e9)) for moment in moments]
    of_cli = csv_points(read_csv(tmp_path / "a.csv"), simulator.robot.names)
    # Two processes may round differently, and that can move one sample of the surface to another pixel.
    np.testing.assert_allclose(found, of_cli, atol=5e-4)
    np.testing.assert_allclose(found[:3], of_cli[:3], atol=5e-5)

    truth, links = simulator.world.link_poses(moments[-1].scene), simulator.robot.kinematics.links
    edges = {edge.child_frame_id: edge for edge in rig.last("/tf").transforms}
    assert {(edge.header.frame_id, nanoseconds(edge.header.stamp)) for edge in edges.values()} == {("camera", stamp)}
    assert {"dspdh/base/origin", "dspdh/left_wrist/origin"} <= edges.keys() and "dspdh/left_wrist" not in edges
    axis = matrix(edges["dspdh/left_wrist/axis"].transform)[:3, 2]
    np.testing.assert_allclose(axis, truth[links.index("left_wrist"), :3, 2], atol=0.1)
    for link in ("base", "left_upper_shoulder", "right_lower_elbow"):
        np.testing.assert_allclose(matrix(edges[f"dspdh/{link}"].transform), truth[links.index(link)], atol=0.04)
    joints, bones = rig.last("~/skeleton").markers
    np.testing.assert_allclose([(p.x, p.y, p.z) for p in joints.points], found[-1], atol=1e-6)
    assert len(bones.points) == 30
    state = rig.last("~/joint_states")
    actual = dict(zip(simulator.robot.kinematics.variables, moments[-1].scene.positions, strict=True))
    assert len(state.name) >= 9 and list(state.position) == pytest.approx(
        [actual[name] for name in state.name], abs=0.08
    )
    bounds = rig.last("~/joint_uncertainty")
    assert bounds.name == state.name and min(bounds.position) > 0 and len(state.velocity) == len(state.name)
    assert (np.frombuffer(rig.last("~/uncertainty").data, np.float32)[3::4] < 0.05).all()
    base = rig.last("~/base_pose").pose
    assert base.pose.position.z == pytest.approx(truth[0, 2, 3], abs=0.004) and 0 < base.covariance[0] < 1e-4
    assert (rig.last("~/overlay").encoding, rig.last("~/overlay").width) == ("rgb8", 512) and rig.last(
        "~/surface"
    ).width > 3000
    probe.wait(lambda: rig.report["frames"] == "30", "diagnostics", 5)
    assert rig.report["state"] == "tracking" and rig.report["dropped"] == "0" and "ONNX Runtime" in rig.report["device"]

    assert np.isnan(rig.send(moments[0].depth * 0, stamp + 10**7)).all()
    assert [marker.action for marker in rig.last("~/skeleton").markers] == [2, 2]
    assert len(rig.heard["/tf"]) == 30
    probe.wait(lambda: rig.report.get("reason") == "no_readings", "the reason", 5)
    assert "baxter" in rig.report["message"]
    repeats = [rig.send(moments[-2].depth, stamp + n * 10**9 // 30, frozen=True) for n in range(1, 12)]
    assert np.isfinite(repeats[1]).any() and np.isnan(repeats[-1]).all()
    probe.wait(lambda: "repeats one image" in rig.report["message"], "the warning", 5)
    rig.node.process.send_signal(signal.SIGINT)  # launch and the terminal each send one
    assert rig.node.stop() == 0 and "Traceback" not in rig.node.log


def test_it_outlasts_bad_frames_odd_headers_a_new_resolution_and_a_loop(probe, film, baxter):
    simulator, (moment, *_) = film
    rig, good = Rig(probe, simulator.camera, "/tf").ready(), simulator.world.keypoints(moment.scene)[:16]
    header = BUILD.header(START, "camera")
    short = BUILD.image(header, moment.depth)
    short.data = short.data[:999]
    for bad in (
        short,
        BUILD.image(header, np.zeros((424, 512, 3), np.uint8)),
        moment.depth.astype(np.float32),
        moment.depth[::2],
    ) * 3:
        assert np.isnan(rig.send(bad, START)).all()
    probe.wait(lambda: rig.report["bad_frames"] == "12", "diagnostics", 5)
    assert {rig.report[f"bad_frames.{kind}"] for kind in ("truncated", "encoding", "units", "size_mismatch")} == {"3"}
    assert rig.node.log.count("is a colour image") == 1

    for stamp, frame_id, parent in (
        (START, "/camera", "camera"),
        (5, "", "dspdh/optical_frame"),
        (0, "a", "a"),
        (0, "a", "a"),
    ):
        probe.spin(1.1)  # a new frame id is taken once the old one is silent
        assert np.nanmax(abs(rig.send(moment.depth, stamp, frame_id) - good)) < 0.02
        edge = rig.last("/tf").transforms[0]
        assert edge.header.frame_id == parent and nanoseconds(edge.header.stamp) > 0
    probe.spin(1.1)
    rig.send(moment.depth, START, "model/link/sensor")
    edges = {edge.child_frame_id: edge for edge in rig.last("/tf").transforms}
    assert (
        edges["dspdh/base"].header.frame_id == "dspdh/optical_frame"
        and edges["dspdh/optical_frame"].header.frame_id == "model/link/sensor"
    )
    np.testing.assert_allclose(matrix(edges["dspdh/optical_frame"].transform), BODY_FROM_OPTICAL, atol=1e-9)

    wide = Simulator(baxter, "kinect2_qhd")
    rig.infos.publish(BUILD.camera_info(header, wide.camera))  # early, since DDS keeps no order between two topics
    probe.spin(1.1)
    depth = (wide.shoot(0, moment.scene, wide.sensor()).depth / 1000).astype(np.float32)
    assert np.nanmax(abs(rig.send(depth, START + 10**7, camera=wide.camera) - good)) < 0.02
    assert all(np.isfinite(matrix(edge.transform)).all() for message in rig.heard["/tf"] for edge in message.transforms)


def test_it_names_the_silent_topic_goes_stale_and_follows_a_restarted_best_effort_driver(probe, film):
    simulator, (moment, *_) = film
    camera = replace(simulator.camera, width=256, height=212, fx=182.5, fy=182.5, cx=127.75, cy=105.75)
    depth, rig = moment.depth[::2, ::2], Rig(probe, camera, "~/skeleton", stale_after=None).ready()
    probe.wait(lambda: "no images on /depth: its publisher is silent" in rig.node.log, "the warning", 10)
    rig.images.publish(BUILD.image(BUILD.header(START, "camera"), depth))
    probe.wait(lambda: "nothing has arrived on /camera_info" in rig.node.log, "the warning", 10)
    assert np.isfinite(rig.send(depth, START)).any()
    probe.wait(lambda: rig.report["state"] == "stale" and np.isnan(points(rig.clouds[-1])).all(), "stale", 5)
    assert [marker.action for marker in rig.last("~/skeleton").markers] == [2, 2]
    for publisher in (rig.images, rig.infos):
        probe.node.destroy_publisher(publisher)
    probe.wait(lambda: "nothing publishes it" in rig.report["message"], "the driver's absence", 10)
    rig.connect(qos_profile_sensor_data)
    assert np.isfinite(rig.ready().send(depth, START)).any()


def test_the_pose_is_published_ahead_of_the_image(probe, film):
    simulator, moments = film
    rig = Rig(probe, simulator.camera, predict_ahead=0.1).ready()
    for moment in moments[:-3]:
        found = rig.send(moment.depth, stamp := START + round(moment.seconds * 1e9))
    then, later = (simulator.world.keypoints(moments[n].scene)[:16] for n in (-4, -1))
    assert nanoseconds(rig.clouds[-1].header.stamp) == stamp + 10**8
    assert np.nanmean(abs(found - later)) < 0.7 * abs(then - later).mean()


def test_a_flood_builds_no_backlog(probe, film):
    simulator, (moment, *_) = film
    rig = Rig(probe, simulator.camera).ready()
    rig.send(moment.depth, START)
    image = BUILD.image(BUILD.header(0, "camera"), moment.depth)
    for number in range(1, 301):
        image.header.stamp, image.data[0] = BUILD.time(START + number * 10**6), number % 256
        rig.images.publish(image)
        time.sleep(0.001)
    probe.wait(lambda: nanoseconds(rig.clouds[-1].header.stamp) == START + 300 * 10**6, "the newest frame", 10)
    probe.wait(lambda: int(rig.report["dropped"]) > 0, "the count of drops", 5)
    assert len(rig.clouds) < 250


def test_messages_check_their_fields_as_on_humble():
    with pytest.raises(AssertionError, match="'width' field"):
        Image(width=1.0)


def test_a_best_effort_subscriber_gets_every_large_filtered_image(probe, baxter):
    simulator, images = Simulator(baxter, "kinect2_hd", seed=10), []
    depth = next(simulator.film("moving", 1)).depth
    probe.node.create_subscription(Image, "/dspdh/depth_filtered", images.append, qos_profile_sensor_data)
    rig = Rig(probe, simulator.camera).ready()
    probe.wait(lambda: rig.send(depth, START).size and images, "the self-filter")
    stamps = [START + number * 10**8 for number in range(1, 31)]
    for stamp in stamps:
        rig.send(depth, stamp)
    probe.spin(0.5)
    assert {nanoseconds(image.header.stamp) for image in images} - {START} == {*stamps}


def large_segments(program):
    """The files in /dev/shm that a process has mapped, and that are larger than Fast DDS's default."""
    names = re.findall(r"/dev/shm/\S+$", Path(f"/proc/{program.process.pid}/maps").read_text(), re.MULTILINE)
    return {path for path in map(Path, names) if path.exists() and path.stat().st_size > 4e6}


def test_a_users_own_dds_profile_is_kept(probe, tmp_path, monkeypatch):
    profile = (ROOT / "config/fastdds_node.xml").read_text()
    (tmp_path / "own.xml").write_text(re.sub(r"(?<=<segment_size>)\d+", "5000000", profile))
    monkeypatch.setenv("FASTRTPS_DEFAULT_PROFILES_FILE", str(tmp_path / "own.xml"))
    node = probe.start("node", autostart=False)
    probe.wait(lambda: "dspdh" in probe.node.get_node_names(), "the node")
    assert [path.stat().st_size // 10**6 for path in large_segments(node)] == [5]


def test_a_node_that_is_stopped_while_it_compiles_leaves_no_shared_memory(probe, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    node = probe.start("node")
    probe.wait(lambda: "Running on" in node.log, "the network")
    (segment,) = large_segments(node)
    assert node.stop() == 0 and "Looking for" not in node.log and not segment.exists()


def test_two_namespaces_share_no_frame_and_keypoints_only_gives_all_sixteen(probe, film):
    simulator, (moment, *_) = film
    heard = probe.listen("/tf")
    rigs = [
        Rig(probe, simulator.camera, name=f"/{n}/dspdh", arguments=("-r", f"__ns:=/{n}"), keypoints_only=n == "b")
        for n in "ab"
    ]
    for rig in rigs:
        rig.ready()
    rigs[0].send(moment.depth, START)
    probe.wait(lambda: len(heard) == 2, "both nodes", 10)
    a, b = sorted(sorted(edge.child_frame_id for edge in message.transforms) for message in heard)
    assert all(name.startswith("a/dspdh/") for name in a) and b == sorted(
        f"b/dspdh/{name}" for name in simulator.robot.names
    )


def test_the_lifecycle_and_the_parameters(probe, film):
    simulator, (moment, *_) = film
    rig = Rig(probe, simulator.camera, autostart=False, model="xarm7")

    def put(name, value):
        return rig.call(
            SetParameters, "set_parameters", parameters=[Parameter(name, value=value).to_parameter_msg()]
        ).results[0]

    def change(name):
        return rig.call(
            ChangeState, "change_state", transition=Transition(id=getattr(Transition, f"TRANSITION_{name}"))
        ).success

    assert "one of auto, cpu" in put("device", "tpu").reason and "from 0.005" in put("margin", -1.0).reason
    assert (
        rig.call(DescribeParameters, "describe_parameters", names=["margin"])
        .descriptors[0]
        .description.startswith("Metres")
    )
    assert (
        put("model", "nothing").successful and not change("CONFIGURE") and "baxter, panda, ur5, xarm7" in rig.node.log
    )
    assert put("model", "baxter").successful and change("CONFIGURE") and not put("model", "xarm7").successful
    for _ in range(2):
        assert change("ACTIVATE") and np.isfinite(rig.ready().send(moment.depth, START)).any()
        assert not change("CONFIGURE") and change("DEACTIVATE") and not change("DEACTIVATE")
        probe.wait(lambda: not rig.images.get_subscription_count(), "the node to unsubscribe", 10)
    assert rig.call(Trigger, "learn_scene").message == "the node is not active"
    assert change("CLEANUP") and put("model", "xarm7").successful


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"modle": "x"}, "did you mean model"),
        ({"device": "tpu"}, "device must be"),
        ({"calibration": "/none"}, "cannot read /none"),
        ({"depth_topic": "a b"}, "no valid topic"),
    ],
)
def test_a_bad_parameter_ends_it_with_one_line(probe, parameters, cause):
    node = probe.start("node", **parameters)
    assert node.process.wait(180) == 2 and cause in node.log.splitlines()[-1] and "Traceback" not in node.log


def test_services_self_filter_clearance_and_the_encoder_check(probe, film, tmp_path):
    simulator, moments = film
    joints = probe.advertise("/joint_states", "sensor_msgs/JointState")
    tree = BUILD.transforms(0, ["camera_link"], ["camera"], rigid((1, 0, 0))[None])
    probe.advertise("/tf_static", "tf2_msgs/TFMessage", LATCHED).publish(tree)
    topics = ("~/mask", "~/depth_filtered", "~/camera_info", "~/clearance", "~/clearance_marker")
    rig, stamps = (
        Rig(probe, simulator.camera, *topics, output_folder=str(tmp_path)).ready(),
        iter(range(START, 2 * START, 10**9 // 30)),
    )

    def send(depth=moments[0].depth, fault=0.0):
        stamp, positions = next(stamps), moments[0].scene.positions + fault * (np.arange(17) == 2)
        joints.publish(BUILD.joint_state(stamp, simulator.robot.kinematics.variables, positions))
        rig.send(depth, stamp)

    assert "was verified in 0 of 0 frames" in rig.call(Trigger, "calibrate").message
    answer = rig.call(Trigger, "calibrate", send)
    assert answer.success and "--frame-id base --child-frame-id camera_link" in answer.message
    saved = json.loads(next(tmp_path.glob("calibration-*.json")).read_text())
    np.testing.assert_allclose(np.linalg.inv(saved["base_from_camera"]), moments[0].scene.camera_from_base, atol=0.006)
    assert np.isnan(rig.last("~/clearance").range)
    assert rig.call(Trigger, "learn_scene", send).success and list(tmp_path.glob("scene-*"))
    send()
    alone = rig.last("~/clearance").range
    assert alone > 0.15 and rig.report["message"] == "tracking"
    mask, filtered, info = (rig.last(topic) for topic in topics[:3])
    assert mask.header == filtered.header == info.header == rig.clouds[-1].header and info.k[0] == 365
    removed = np.frombuffer(mask.data, np.uint8).reshape(424, 512) > 0
    assert removed.sum() > 5000
    np.testing.assert_array_equal(np.frombuffer(filtered.data, np.uint16).reshape(424, 512), rig.sent * ~removed)

    head = simulator.world.keypoints(moments[0].scene)[0]
    (u, v), intruded = simulator.camera.project(head[None])[0].astype(int), moments[0].depth.copy()
    intruded[v - 70 : v - 50, u - 10 : u + 10] = 1000 * head[2]
    for _ in range(12):
        send(intruded, fault=0.3)
    assert 0.05 < rig.last("~/clearance").range < alone and len(rig.last("~/clearance_marker").markers[0].points) == 2
    probe.wait(lambda: "right_s1 is seen -1" in rig.report["message"], "the encoder warning", 5)


def test_tf_supplies_the_camera_pose(probe, xarm7):
    simulator = Simulator(xarm7, seed=2)
    moment = next(simulator.film("moving", 1))
    mount = BUILD.transforms(0, ["link_base"], ["camera"], np.linalg.inv(moment.scene.camera_from_base)[None])
    probe.advertise("/tf_static", "tf2_msgs/TFMessage", LATCHED).publish(mount)
    rig = Rig(probe, simulator.camera, "~/joint_states", model="xarm7", base_frame="link_base").ready()
    rig.send(moment.depth, START)
    state = rig.last("~/joint_states")
    assert state.name[0] == "joint1" and state.position[0] == pytest.approx(moment.scene.positions[0], abs=0.05)


def test_the_player_feeds_a_compressed_bag_to_a_node_with_a_preset(probe, bag):
    clouds, preset = probe.listen("/dspdh/keypoints"), str(ROOT / "config/cameras/kinect2.yaml")
    remaps = ("-r", f"/kinect2/sd/image_depth_rect:={DEPTH}", "-r", f"/kinect2/sd/camera_info:={INFO}")
    probe.start("node", "--params-file", preset, *remaps, use_sim_time=True)
    probe.start("play", bag=str(bag), depth_topic=f"{DEPTH}/compressedDepth", info_topic=INFO, loop=True, speed=0.5)
    probe.wait(
        lambda: sum(np.isfinite(points(cloud)).any() for cloud in clouds) > 40, "poses from two rounds of the bag"
    )
    assert {nanoseconds(cloud.header.stamp) // 10**9 for cloud in clouds} == {START // 10**9}


def test_an_empty_info_topic_is_the_one_beside_the_image(probe):
    probe.start("node", "-r", "depth:=/left/depth/image/compressedDepth", info_topic="", keypoints_only=True)
    probe.wait(lambda: probe.node.count_subscribers("/left/depth/camera_info"), "the subscription")


def test_the_simulated_camera_feeds_the_node(probe):
    clouds = probe.listen("/dspdh/keypoints")
    programs = probe.start("node"), probe.start("camera", rate=10)
    probe.wait(lambda: clouds and np.isfinite(points(clouds[-1])).mean() > 0.9, "a pose")
    assert [program.stop() for program in programs] == [0, 0]


def test_the_model_comes_from_the_robot_description_topic_and_the_encoders_find_it(probe, tmp_path):
    path = write_arm(tmp_path)
    simulator = Simulator(load_robot(path), seed=1, fps=10)
    description = probe.advertise("/robot_description", "std_msgs/String", LATCHED)
    description.publish(String(data=xacro.process_file(str(path)).toxml()))
    joints = probe.advertise("/joint_states", "sensor_msgs/JointState", 10)
    rig = Rig(probe, simulator.camera, model="robot_description", encoders=True).ready()
    for moment in simulator.film("moving", 30):
        stamp, names = START + round(moment.seconds * 1e9), list(simulator.robot.kinematics.variables)
        joints.publish(JointState(header=BUILD.header(stamp, ""), name=names, position=moment.scene.positions.tolist()))
        probe.spin(0.05)
        found = rig.send(moment.depth, stamp)
    np.testing.assert_allclose(found, simulator.world.keypoints(moment.scene)[: len(found)], atol=0.01)
    probe.wait(lambda: rig.report["encoders_used"] == str(len(names)), "the diagnostics")


@pytest.mark.parametrize("route", ["topic", "parameter"])
def test_a_description_from_the_network_is_not_expanded(probe, monkeypatch, route):
    monkeypatch.setenv("PRIVATE", "hush")
    text = "<robot xmlns:xacro='http://www.ros.org/wiki/xacro'><xacro:include filename='$(env PRIVATE)'/></robot>"
    probe.advertise("/robot_description", "std_msgs/String", LATCHED).publish(String(data=text))
    node = probe.start("node", model="robot_description" if route == "topic" else text)
    assert node.process.wait(180) == 2 and "send plain URDF" in node.log and "hush" not in node.log
