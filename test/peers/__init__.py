"""Stand-ins for autopilots and controllers: our simulator behind each one's documented interface."""

from peers.messages import install

ENVIRONMENT = install()  # before any stand-in imports its messages
