"""The node beside a camera driver, or on a bag.

`ros2 launch` runs on the system's Python, outside the node's virtual environment, so a launch file may import only
the standard library and ROS.
"""

import json
import re
import subprocess
from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import ExecutableInPackage

CONFIG = Path(get_package_share_directory("dspdh_ros"), "config")
PRESETS = {path.stem: path for path in sorted(CONFIG.glob("cameras/*.yaml"))}
ARGUMENTS = {
    "camera": ("", f"A preset ({', '.join(PRESETS)}), or a parameter file like them. Default: kinect2."),
    "cell": ("", "A YAML file that lists several cameras or robots. There is then no default camera."),
    "bag": ("", "Replay this bag with simulated time; its topics are found by themselves."),
    "loop": ("false", "Replay the bag for ever."),
    "rviz": ("false", "Start RViz."),
    "robot_model": ("false", "Publish the robot as the camera sees it, for RViz's RobotModel."),
    "view": ("false", "Serve the live 3D view."),
    "namespace": ("", "Of the node; it also goes before the node's TF frames."),
    "params": ("", "A parameter file for the node's other settings."),
    "model": ("", "A shipped model's name, a model folder, a URDF or xacro, or robot_description. Default: baxter."),
    "device": ("", "auto, cpu, cuda or tensorrt. Default: auto."),
    "depth_topic": ("", "Takes the place of the preset."),
    "info_topic": ("", "By default the camera_info beside the depth topic."),
}


def _existing(path: str, what: str) -> str:
    if not Path(path).expanduser().exists():
        raise RuntimeError(f"{path} is not {what}")
    return str(Path(path).expanduser().absolute())


def _text(values: dict[str, str]) -> dict[str, ParameterValue]:
    """Launch would read a folder called 2027 as a number."""
    return {name: ParameterValue(value, value_type=str) for name, value in values.items()}


def _bag_topics(context: LaunchContext, bag: str, chosen: dict[str, str]) -> dict[str, str]:
    """The node's topic parameters. The package's own executable reads the bag, since it runs in the environment."""
    command = [ExecutableInPackage("dspdh", "dspdh_ros").perform(context), "topics", bag]
    options = [f"--{name.replace('_', '-')}={topic}" for name, topic in chosen.items()]
    result = subprocess.run([*command, *options], capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(re.sub(r"--(depth|info)-topic:", r"\1_topic:=, from", result.stderr.strip()))
    return json.loads(result.stdout)


def _nodes(context: LaunchContext) -> list[Node]:
    given = {name: context.launch_configurations[name] for name in ARGUMENTS}
    namespace, clock = given["namespace"].strip("/"), {"use_sim_time": bool(given["bag"])}
    topics, nodes = {name: given[name] for name in ("depth_topic", "info_topic") if given[name]}, []
    files = [_existing(given["params"], "a parameter file")] if given["params"] else []
    cell = {"cell": _existing(given["cell"], "a cell file")} if given["cell"] else {}
    camera = given["camera"] or ("" if cell else "kinect2")
    if given["bag"]:
        bag = _existing(given["bag"], "a bag")
        topics = _bag_topics(context, bag, topics | cell)
        parameters = [
            _text({"bag": bag, "depth_topic": topics["depth_topic"], "info_topic": topics["info_topic"]} | cell),
            {"loop": given["loop"].lower() == "true"},
        ]
        nodes.append(Node(package="dspdh_ros", executable="dspdh_play", parameters=parameters, on_exit=Shutdown()))
    elif camera and camera not in PRESETS:
        files.insert(0, _existing(camera, f"a file or one of the presets {', '.join(PRESETS)}"))
    elif given["depth_topic"]:  # a preset's rectification and axes hold only for its own topic
        topics["info_topic"] = given["info_topic"]  # if it is empty, the node takes the one beside the image
    elif camera and not any(re.search(rb"(?m)^[^#\n]*depth_topic", Path(file).read_bytes()) for file in files):
        files.insert(0, str(PRESETS[camera]))
    settings = {name: given[name] for name in ("model", "device") if given[name]}
    overrides: dict[str, object] = {**_text(settings | topics | cell)}
    rviz = given["rviz"].lower() == "true"
    switches = {"use_sim_time": given["bag"], "upright_frame": rviz}
    switches |= {name: given[name].lower() == "true" for name in ("view", "robot_model")}
    overrides |= {name: True for name, wanted in switches.items() if wanted}
    nodes.append(
        Node(
            package="dspdh_ros",
            executable="dspdh_node",
            name="dspdh",  # so that the overrides go under its full name, after any section of the files
            namespace=namespace,
            parameters=[*files, overrides],
            output="screen",
            on_exit=Shutdown(),
        )
    )
    if rviz:
        # The layout's topics are relative, so they follow the namespace; it needs a frame that always exists.
        frame = "/".join(filter(None, (namespace, "dspdh/upright")))
        arguments = ["-d", str(CONFIG / "dspdh.rviz"), "-f", frame]
        nodes.append(
            Node(package="rviz2", executable="rviz2", namespace=namespace, arguments=arguments, parameters=[clock])
        )
    return nodes


def generate_launch_description() -> LaunchDescription:
    """Entry point for `ros2 launch`."""
    arguments = [
        DeclareLaunchArgument(name, default_value=value, description=text) for name, (value, text) in ARGUMENTS.items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=_nodes)])
