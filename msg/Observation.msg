# What the policy sees at one moment. The stamp is that of the newest view.
std_msgs/Header header  # its frame_id names the node graph that it belongs to, if any
string instruction

# rgb8 at the model's size, in the model's order. Each frame_id is the camera's name.
sensor_msgs/Image[] images

# The model's joints in its order, then its gripper joint.
sensor_msgs/JointState joints

# In the odometry's frame, z up. Yaw is counter-clockwise from its x axis.
bool has_odometry
geometry_msgs/Point position
float64 yaw
