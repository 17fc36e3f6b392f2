# An AIR-VLA scene in Isaac Sim, as launch/isaac/airvla_scene.py wires it. docs/isaac.md has the steps.
# Deadlines run on the wall clock, and are long because four cameras may render far slower than real time.

other_cameras: {reliable: true, deadline: 2}
joint_states: {topic: joint_states, deadline: 2}

flight:
  adapter: twist
  topic: cmd_vel
  odometry: odom
  odometry_deadline: 2
  command_timeout: 0.5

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

# Each scene has its own origin, and nothing in it can break.
fence: null

# Play within an hour of Pause or Stop needs no new enable.
timing: {heartbeat_deadline: 2, halt_after: 3600}
