import os

from hypothesis import settings

from airvla_ros.nodes.graph import local_environment

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# Whatever a test starts stays on this machine, away from any aircraft.
os.environ |= local_environment(domain=86)
