"""The MuJoCo aerial manipulator, its tasks and their score."""

import os

# MuJoCo and Mesa read these on import. Images this small render fastest on the calling thread.
os.environ.setdefault("MUJOCO_GL", "egl")
os.environ.setdefault("LP_NUM_THREADS", "0")
