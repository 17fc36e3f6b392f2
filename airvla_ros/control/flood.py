"""Notice an input that sends more than a node can afford to read."""

# Messages a second on any one topic.
STATE_RATE_LIMIT = 5000  # joint states, /clock and what the autopilot reports, which come at up to 1 kHz
MESSAGE_RATE_LIMIT = 500  # frames, and all the rest

WINDOW = 0.1
_WINDOWS_SHUT = 5
_WINDOWS_ON_TRIAL = 10  # so that a flood that goes on is one unbroken fault


class FloodGuard:
    """Counts messages between two runs of a timer, and not by a clock.

    A node that cannot keep up never reaches its timers, so it finds a flood at whatever rate is too much for it.
    """

    def __init__(self, name: str, limit: int) -> None:
        self._reason = f"{name}: flooded with over {limit} messages a second, or more than can be read"
        self._allowance = round(limit * WINDOW)
        self._count = self._windows_left = 0

    @property
    def shut(self) -> bool:
        return self._windows_left > _WINDOWS_ON_TRIAL

    @property
    def problem(self) -> str:
        return self._reason if self._windows_left else ""

    def admit(self) -> bool:
        self._count += 1
        if self._count > self._allowance:
            self._windows_left = _WINDOWS_SHUT + _WINDOWS_ON_TRIAL
        return not self.shut

    def next_window(self) -> None:
        self._count, self._windows_left = 0, max(self._windows_left - 1, 0)
