# A velocity controller on a plain Twist, and joints commanded as JointState. docs/aircraft.md explains every key.

# A camera that is not listed is read from camera/<name>/image_raw.
cameras: {}

flight:
  adapter: twist
  topic: cmd_vel
  frame: heading
  odometry: odom
  command_timeout: 0.5  # there is no standard: give your controller's

arm:
  adapter: joint_state
  topic: joint_command
  joints:
    panda_joint1: {min: -2.8973, max: 2.8973, speed: 1.0}
    panda_joint2: {min: -1.7628, max: 1.7628, speed: 1.0}
    panda_joint3: {min: -2.8973, max: 2.8973, speed: 1.0}
    panda_joint4: {min: -3.0718, max: -0.0698, speed: 1.0}
    panda_joint5: {min: -2.8973, max: 2.8973, speed: 1.0}
    panda_joint6: {min: -0.0175, max: 3.7525, speed: 1.0}
    panda_joint7: {min: -2.8973, max: 2.8973, speed: 1.0}

gripper:
  adapter: joint_state
  topic: gripper_command
  joint: panda_finger_joint1
  open: 0.04
  closed: 0.0
  opening_speed: 0.1

limits: {speed: 0.5, climb_speed: 0.4, acceleration: 1.5, yaw_rate: 0.5, yaw_acceleration: 2.0}

# In the odometry's frame. The floor leaves room for an arm that hangs 0.8 m below the airframe.
fence: {min: [-3, -3, 0.9], max: [3, 3, 3]}
