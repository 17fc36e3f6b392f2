"""Run a recording through the flight code with no ROS, and compare the commands with earlier ones."""
