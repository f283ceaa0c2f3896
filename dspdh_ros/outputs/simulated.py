"""A simulated frame as the messages that a camera driver and a robot would send."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dspdh_ros.outputs.builder import Builder
from dspdh_ros.simulation.takes import Moment, Studio

DEPTH, INFO, FRAME = "/camera/depth/image_rect_raw", "/camera/depth/camera_info", "camera_depth_optical_frame"


def fixed_joints(build: Builder, studio: Studio, nanoseconds: int) -> Any:
    """The robot's `/tf_static`."""
    joints = [joint for joint in studio.robot.kinematics.joints if joint.kind == "fixed"]
    poses = np.array([joint.parent_from_child for joint in joints])
    return build.transforms(nanoseconds, [joint.parent for joint in joints], [joint.child for joint in joints], poses)


def moment_messages(
    build: Builder, studio: Studio, moment: Moment, nanoseconds: int, compress: bool
) -> Iterator[tuple[str, Any]]:
    """Topic and message: the truth, if the robot is there, then the camera's."""
    kinematics, scene, header = studio.robot.kinematics, moment.scene, build.header(nanoseconds, FRAME)
    if len(scene.links):
        poses, moving = kinematics.forward(scene.positions), np.flatnonzero(kinematics.tree.variable >= 0)
        parents = kinematics.tree.parent[moving]
        edges = np.vstack([np.linalg.inv(poses[parents]) @ poses[moving], [np.linalg.inv(scene.camera_from_base)]])
        names = (
            [kinematics.links[link] for link in (*parents, 0)],
            [*(kinematics.links[link] for link in moving), FRAME],
        )
        yield "/tf", build.transforms(nanoseconds, *names, edges)
        yield "/joint_states", build.joint_state(nanoseconds, kinematics.variables, scene.positions)
    yield INFO, build.camera_info(header, studio.camera)
    if compress:
        yield f"{DEPTH}/compressedDepth", build.compressed_depth(header, moment.depth)
    else:
        yield DEPTH, build.image(header, moment.depth)
