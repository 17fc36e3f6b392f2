"""The AIR-VLA+ network in torch."""
