"""Run a launch file with the real launch and launch_ros: ros2_launch.py FILE [name:=value ...]"""

import sys
from pathlib import Path

# At the end of the path, so that only what the ROS wheels lack comes from there.
sys.path.append(str(Path(sys.prefix, "isaac/isaacsim/exts/isaacsim.ros2.core/jazzy/rclpy")))

from launch import LaunchDescription, LaunchService
from launch.actions import IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource

if __name__ == "__main__":
    arguments = [tuple(argument.split(":=", 1)) for argument in sys.argv[2:]]
    service = LaunchService(noninteractive=True)
    included = IncludeLaunchDescription(PythonLaunchDescriptionSource(sys.argv[1]), launch_arguments=arguments)
    service.include_launch_description(LaunchDescription([included]))
    sys.exit(service.run())
