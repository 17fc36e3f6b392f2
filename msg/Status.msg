# What the splitter did at one tick. In a dry run, what it would have done.
std_msgs/Header header

string state   # disabled, standby, holding, flying, halted or stopping
string reason  # why it is not flying; in flight, that the model waits, makes no headway or is done
string fault   # what interrupted the flight, until it goes on or is enabled again

# The stamp of the chunk being flown; zero without one.
builtin_interfaces/Time chunk_stamp

# The command after all limits. An array is empty when its controller was sent nothing.
float64[] uav      # forward, left, up (m/s) and yaw rate (rad/s), in the heading frame
float64[] joints   # in the order of the config's arm.joints
float64[] gripper

# The model's estimate of how far along the task is, from 0 to 1; -1 without one.
float64 progress -1.0
