"""The stand-in named by $SETUP as a process, airborne, with a pilot who hands over as soon as the autopilot allows."""

import os

from airvla_ros.msg import Status

from airvla_ros.nodes.shell import NEWEST, run
from airvla_ros.spec import topics
from peers.setups import SETUPS


def piloted():
    os.setpgid(0, 0)  # Ctrl-C is for the command beside it
    aircraft = type("StandIn", SETUPS[os.environ["SETUP"]][1], {})()
    aircraft.create_subscription(
        Status, topics.STATUS, lambda status: status.state == "standby" and aircraft.hand_over(), NEWEST
    )
    aircraft.get_logger().info(f"hovering; its task is: {aircraft.world.task.instruction}")
    return aircraft


if __name__ == "__main__":
    run(piloted)
