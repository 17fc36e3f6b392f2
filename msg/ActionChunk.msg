# The policy's answer to the observation with this stamp, in SI units.
# Step k is meant for the time stamp + k * step. Arrays hold their steps one after another.
std_msgs/Header header  # its frame_id names the node graph that it belongs to, if any
string instruction
float64 step

# Four a step, in the heading frame: forward, left, up (m/s) and yaw rate (rad/s).
float64[] uav

# Absolute positions, one a step for each name.
string[] joint_names
float64[] joints

# The gripper joint's position, one a step.
float64[] gripper

# One a step for each movement expert.
float64[] expert_weights

# How long the model took over it.
float64 inference_seconds

# How far along the task is, from 0 to 1. Exactly 1 means that the model judges it done, and -1 that it cannot tell.
float64 progress -1.0
