"""Is an input alive, and are its stamps on our clock?"""

import math
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

# A stamp may lead our clock this much, since /clock and a sensor message race each other.
CLOCK_SLACK = 0.1


class Instant(NamedTuple):
    """One moment on two clocks."""

    ros: float  # the clock of the stamps; it may stall or jump
    steady: float  # the clock of the deadlines


class Watch:
    def __init__(self, name: str, deadline: float, max_age: float = math.inf, part: str = "") -> None:
        """`part` is for one of several things on a topic, such as a joint."""
        self.source, self.part = name, part
        self.name = f"{part} on {name}" if part else name
        self.deadline, self._max_age = deadline, max_age
        self._arrivals: deque[float] = deque(maxlen=30)
        self._stamp = -math.inf
        self._complaint = ""
        self.count = 0

    def accept(self, stamp: float, now: Instant) -> bool:
        """Whether a message with this stamp may be used. Only those that may count as signs of life."""
        if self._stamp > now.ros + CLOCK_SLACK:  # our clock has jumped back
            self._stamp = -math.inf
        offset = stamp - now.ros
        if stamp == 0:
            self.complain("its stamps are zero")
        elif not -self._max_age <= offset <= CLOCK_SLACK:
            self.complain(f"its stamps are {abs(offset):.2f} s {'ahead of' if offset > 0 else 'behind'} our clock")
        elif stamp < self._stamp or (stamp == self._stamp and now.steady - self._arrivals[-1] > self.deadline / 2):
            self.complain("its stamps do not advance")
        else:
            if stamp > self._stamp:
                self.beat(now)
            self._stamp = stamp
            return True
        return False

    def beat(self, now: Instant) -> None:
        self._arrivals.append(now.steady)
        self._complaint = ""
        self.count += 1

    def complain(self, reason: str) -> None:
        """Remember why a message was of no use, as the cause to give if the deadline then passes."""
        self._complaint = reason

    def age(self, now: Instant) -> float:
        return now.steady - self._arrivals[-1] if self._arrivals else math.inf

    def rate(self, now: Instant) -> float:
        span = now.steady - self._arrivals[0] if self._arrivals else 0
        return (len(self._arrivals) - 0.5) / span if span > 0 and len(self._arrivals) > 1 else 0

    def problem(self, now: Instant) -> str:
        if self.age(now) <= self.deadline:
            return ""
        return f"{self.name}: {self._complaint or ('has gone silent' if self._arrivals else 'nothing received')}"


def problems_of(watches: Iterable[Watch], now: Instant) -> list[str]:
    """One line for all the parts of a topic that share a problem."""
    parts: dict[str, list[str]] = {}
    for watch in watches:
        if problem := watch.problem(now):
            parts.setdefault(watch.source + problem.removeprefix(watch.name), []).extend(filter(None, [watch.part]))
    return [f"{', '.join(names)} on {problem}" if names else problem for problem, names in parts.items()]
