"""The ROS 2 shells around the transforms, the policy and the control logic."""
