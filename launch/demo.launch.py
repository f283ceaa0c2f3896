"""The node and a simulated camera, for trying it without hardware."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription, Shutdown
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

ARGUMENTS = {
    "model": ("baxter", "The robot that is filmed and looked for."),
    "protocol": ("moving", "moving, person or empty."),
    "namespace": ("", "Of both nodes."),
}


def generate_launch_description() -> LaunchDescription:
    """Entry point for `ros2 launch`."""
    arguments = [
        DeclareLaunchArgument(name, default_value=value, description=text) for name, (value, text) in ARGUMENTS.items()
    ]
    camera = Node(
        package="dspdh_ros",
        executable="dspdh_camera",
        namespace=LaunchConfiguration("namespace"),
        parameters=[
            {name: ParameterValue(LaunchConfiguration(name), value_type=str) for name in ("model", "protocol")}
        ],
        output="screen",
        on_exit=Shutdown(),
    )
    source = PythonLaunchDescriptionSource(str(Path(__file__).with_name("dspdh.launch.py")))
    node = IncludeLaunchDescription(source, launch_arguments=[("depth_topic", "depth"), ("info_topic", "camera_info")])
    return LaunchDescription([*arguments, camera, node])
