"""What several test modules share."""

import csv
import json
import struct
from pathlib import Path

import cv2
import numpy as np
import yaml

from dspdh_ros.cli.main import main
from dspdh_ros.outputs.bag_writer import BagWriter
from dspdh_ros.robot_check import RobotCheck

ROOT = Path(__file__).parents[1]
BUILD = BagWriter.builder

ARM = """<robot name="arm" xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:arg name="length" default="0.4"/>
  <xacro:macro name="bar" params="name">
    <link name="${name}"><visual><origin xyz="0 0 ${$(arg length) / 2}"/>
      <geometry><cylinder radius="0.05" length="$(arg length)"/></geometry></visual></link>
  </xacro:macro>
  <link name="world"/>
  <link name="foot"><visual><geometry><box size="0.3 0.2 0.1"/></geometry></visual></link>
  <xacro:bar name="post"/><xacro:bar name="upper"/><xacro:bar name="lower"/>
  <link name="hand"><visual><origin xyz="0.1 0 0.05"/><geometry>HAND</geometry></visual></link>
  <link name="left"><visual><geometry><sphere radius="0.015"/></geometry></visual></link>
  <link name="right"><visual><geometry><sphere radius="0.015"/></geometry></visual></link>
  <joint name="mount" type="fixed"><parent link="world"/><child link="foot"/></joint>
  <joint name="pan" type="continuous"><parent link="foot"/><child link="post"/><axis xyz="0 0 1"/></joint>
  <joint name="lift" type="revolute"><parent link="post"/><child link="upper"/><origin xyz="0 0 $(arg length)"/>
    <axis xyz="0 2 0"/><limit lower="-1.5" upper="1.5" effort="1" velocity="1"/></joint>
  <joint name="bend" type="revolute"><parent link="upper"/><child link="lower"/><origin xyz="0 0 $(arg length)"/>
    <axis xyz="0 1 0"/><limit lower="-2" upper="2" effort="1" velocity="1"/></joint>
  <joint name="roll" type="continuous"><parent link="lower"/><child link="hand"/><origin xyz="0 0 $(arg length)"/>
    <axis xyz="0 0 1"/></joint>
  <joint name="grip" type="prismatic"><parent link="hand"/><child link="left"/><origin xyz="0 0 0.1"/>
    <axis xyz="0 1 0"/><limit lower="0" upper="0.04" effort="1" velocity="1"/></joint>
  <joint name="follow" type="prismatic"><parent link="hand"/><child link="right"/><origin xyz="0 0 0.1"/>
    <axis xyz="0 1 0"/><limit lower="-0.05" upper="0" effort="1" velocity="1"/>
    <mimic joint="grip" multiplier="-1" offset="-0.01"/></joint>
</robot>
"""


def write_arm(folder, hand='<box size="0.3 0.06 0.06"/>'):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "arm.urdf.xacro").write_text(ARM.replace("HAND", hand))
    return folder / "arm.urdf.xacro"


def dspdh(*arguments):
    return main([str(argument) for argument in arguments])


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def csv_points(rows, names):
    return np.array([[[float(row[f"{name}.{axis}"] or "nan") for axis in "xyz"] for name in names] for row in rows])


def errors(pose, simulator, moment):
    return np.linalg.norm(pose.keypoints - simulator.world.keypoints(moment.scene)[: len(pose.names)], axis=1)


def track(estimator, simulator, moments):
    return [estimator.estimate(moment.depth, simulator.camera, moment.seconds) for moment in moments]


def follow(estimator, simulator, moments, encoders=lambda moment: None):
    """The poses, and the warnings after the last."""
    check, poses, nothing = RobotCheck(estimator.robot, False), [], np.full(len(moments[0].scene.positions), np.nan)
    for moment in moments:
        poses.append(estimator.estimate(moment.depth, simulator.camera, moment.seconds, encoders(moment)))
        warnings = check.update(poses[-1], nothing, estimator.tracker.track)
    return poses, warnings


def all_errors(poses, simulator, moments):
    return np.array([errors(pose, simulator, moment) for pose, moment in zip(poses, moments, strict=True)])


def readings(simulator, moment, **faults_in_degrees):
    """The encoders at a moment, by joint name."""
    names = simulator.robot.kinematics.variables
    faults = np.radians([faults_in_degrees.get(name, 0) for name in names])
    return dict(zip(names, moment.scene.positions + faults, strict=True))


def camera_yaml(camera, distortion=(0, 0, 0, 0, 0)):
    return yaml.safe_dump(
        {
            "image_width": camera.width,
            "image_height": camera.height,
            "camera_matrix": {"rows": 3, "cols": 3, "data": camera.matrix.ravel().tolist()},
            "distortion_model": "plumb_bob",
            "distortion_coefficients": {"rows": 1, "cols": len(distortion), "data": list(distortion)},
        }
    )


def rvl(pixels):
    """An encoder written from the format's description, apart from the decoder."""
    nibbles, flat, previous, at = [], pixels.ravel().tolist(), 0, 0

    def put(value):
        while True:
            nibbles.append(value & 7 | (8 if value >> 3 else 0))
            if not (value := value >> 3):
                return

    while at < len(flat):
        start = at
        while at < len(flat) and flat[at] == 0:
            at += 1
        put(at - start)
        start = at
        while at < len(flat) and flat[at] != 0:
            at += 1
        put(at - start)
        for value in flat[start:at]:
            delta = (value - previous + 2**15) % 2**16 - 2**15
            put(2 * delta if delta >= 0 else -2 * delta - 1)
            previous = value
    nibbles += [0] * (-len(nibbles) % 8)
    words = [int("".join(f"{n:x}" for n in nibbles[i : i + 8]), 16) for i in range(0, len(nibbles), 8)]
    return struct.pack(f"<{2 + len(words)}I", pixels.shape[1], pixels.shape[0], *words)


def write_simba(folder, simulator, moments):
    """A synthetic SimBa folder in which every split lists the same frames."""
    lines, shift, camera = [], 0.05, simulator.camera
    for number, moment in enumerate(moments):
        depth = folder / f"depth16_registered_run_0/center/seq1/sub1/{number:06}_depth_16bit.png"
        labels = folder / f"joints_run_0/seq1/sub1/{number:06}.json"
        for path in (depth, labels):
            path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(depth), moment.depth)
        joints = {
            name: {"translation.x": -z, "translation.y": x - shift, "translation.z": -y}
            for name, (x, y, z) in zip(simulator.robot.names, simulator.world.keypoints(moment.scene), strict=False)
        }
        labels.write_text(json.dumps({"joints": {"center": joints}}))
        lines.append(f"/data/elsewhere/rgb_run_0/center/seq1/sub1/{number:06}_color.jpg\n")
    (folder / "splits").mkdir()
    for split in ("train", "val", "test"):
        (folder / f"splits/{split}_rgb_run_0.txt").write_text("".join(lines))
    parameters = {"rgb": {"fx": camera.fx, "fy": camera.fy, "cx": camera.cx, "cy": camera.cy}, "tx_depth_to_rgb": shift}
    (folder / "camera_params.json").write_text(json.dumps(parameters))
    return folder
