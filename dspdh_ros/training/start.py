"""The weights that a run starts from, or that are exported."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from dspdh_ros import resources
from dspdh_ros.errors import ModelError
from dspdh_ros.geometry import Array
from dspdh_ros.inference.folder import ERROR_MODEL, WEIGHTS, ModelFolder, open_folder
from dspdh_ros.networks import catalogue
from dspdh_ros.networks.blocks import Network
from dspdh_ros.robot.arm import NotAnArmError, find_arm
from dspdh_ros.robot.description import Robot
from dspdh_ros.training import checkpoint
from dspdh_ros.training.subject import TrainingTarget

_FIRST_ARM = "xarm7"
"""The model whose weights the general network starts from."""


def starting_model(init: str | None, architecture: str, subject: TrainingTarget) -> ModelFolder | None:
    """The model that `--init` names or, by default, this robot's own, the general network, or the nearest in size."""
    if init == "none":
        return None
    if init:
        names = [init]
    elif subject.robot:
        names = list(resources.shipped("models", "*"))
    else:
        names = [_FIRST_ARM]
    models = [open_folder(name) for name in names]
    fitting = [model for model in models if model.architecture == architecture]
    if init and not fitting:
        raise ModelError(f"{init} is a {models[0].architecture} network, and cannot start a {architecture} one")

    return min(fitting, key=lambda model: _start_rank(model, subject), default=None)


def _start_rank(model: ModelFolder, subject: TrainingTarget) -> tuple[bool, float]:
    """A sort key that is lowest for the model that is the best one to start from."""
    if not subject.robot or not model.robot:
        return True, -np.inf if _matching_channels(subject, model) else np.inf
    gap = abs(model.robot.camera_distance[1] - subject.robot.camera_distance[1])
    return model.robot.keypoints != subject.robot.keypoints, gap


def stored_network(source: str, architecture: str, subject: TrainingTarget) -> tuple[Network, list[str]]:
    """The network in a model, a checkpoint or a file of weights, and what is known of its history."""
    path = Path(source)
    count = len(subject.channels)
    if not path.is_file():
        model = open_folder(source)
        if TrainingTarget(model.robot).channels != subject.channels:
            raise ModelError(f"{source} was trained for other keypoints: use `dspdh train --init`")
        return catalogue.load(architecture, count, model.folder / WEIGHTS), model.history
    if not (weights := checkpoint.read_network(path)):
        return catalogue.load(architecture, count, path), []
    progress = checkpoint.read_progress(path)
    network = catalogue.build(architecture, count)
    if (progress.identity["keypoints"], progress.identity["architecture"]) != (subject.channels, architecture):
        raise ModelError(f"the checkpoint {path} belongs to a run with another robot or preset")
    network.load_state_dict(weights)
    return network.eval(), progress.history(subject.name, ", and taken from a checkpoint before the run's end")


def take_weights(network: Network, subject: TrainingTarget, start: ModelFolder) -> bool:
    """Copy the starting model's weights into `network`, and return whether its output layers could be used too.

    Those layers are copied only if each new channel has a counterpart that finds much the same point.
    """
    weights = catalogue.load(start.architecture, start.channel_count, start.folder / WEIGHTS).state_dict()
    channels = _matching_channels(subject, start)
    for name in [name for name in weights if "_out" in name and not subject.is_known_to(start)]:
        if channels:
            weights[name] = weights[name].unflatten(0, (start.channel_count, -1))[channels].flatten(0, 1)
        else:
            del weights[name]
    network.load_state_dict(weights, strict=False)
    return subject.is_known_to(start) or bool(channels)


def take_error_model(source: ModelFolder, folder: Path) -> bool:
    """Copy the error model to a folder that has the same weights. Return whether the source has one."""
    if exists := (source.folder / ERROR_MODEL).exists():
        shutil.copyfile(source.folder / ERROR_MODEL, folder / ERROR_MODEL)
    return exists


def _matching_channels(subject: TrainingTarget, start: ModelFolder) -> list[int]:
    """For each new channel, the starting model's channel whose point is nearest to it.

    The list is empty unless one side is the general network and the other is a serial arm's own network.
    """
    robot = subject.robot or start.robot
    if not robot or (subject.robot and start.robot) or start.architecture != "compact":
        return []
    gaps = _gaps_to_arm_points(robot)
    return [] if gaps is None else list(gaps.argmin(1 if subject.robot else 0))


def _gaps_to_arm_points(robot: Robot) -> Array | None:
    """(K, 5): each keypoint's mean distance from each arm point. None unless the robot is a serial arm."""
    try:
        arm = replace(robot, keypoints=find_arm(robot.kinematics, robot.surface).keypoints)
    except NotAnArmError:
        return None
    return np.asarray(
        np.linalg.norm(robot.keypoint_samples[:, :, None] - arm.keypoint_samples[:, None], axis=3).mean(0)
    )
