"""The websocket policy server."""
