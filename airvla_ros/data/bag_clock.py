"""The time that a node would have read when each message of a bag arrived."""

from collections.abc import Collection, Iterator

from airvla_ros.control.watch import CLOCK_SLACK, Instant
from airvla_ros.data.messages import header_stamp
from airvla_ros.data.recording import Recording, read_ahead
from airvla_ros.data.storage.part import Record

LONGEST_GAP = 10.0  # a longer silence, or a step of the recorder's clock, is cut to this


class BagClock:
    """The log time, if one topic's stamps agree with it. Otherwise those stamps, carried on by the log between them."""

    def __init__(self, max_age: float) -> None:
        self._max_age = max_age
        self._now: Instant | None = None
        self._stamp = self._offset = 0.0
        self.follows_stamps = False

    def read(self, log_time: float, stamp: float = 0) -> Instant | None:
        """None before the first stamp. `steady` counts from there, and never goes back."""
        # A recorder on sim time logs zeros until it hears /clock.
        if stamp and stamp != self._stamp and log_time:
            if self._now is None:
                self.follows_stamps = not -self._max_age <= stamp - log_time <= CLOCK_SLACK
                self._now = Instant(stamp if self.follows_stamps else log_time, 0)
            self._stamp, self._offset = stamp, (stamp - log_time) * self.follows_stamps
        if self._now is not None:
            ros = log_time + self._offset
            if not -self._max_age <= (step := ros - self._now.ros) <= 0:
                self._now = Instant(ros, self._now.steady + min(max(step, 0), LONGEST_GAP))
        return self._now

    def run(self, bag: Recording, leader: str, topics: Collection[str]) -> Iterator[tuple[Instant | None, Record]]:
        """`leader` is the topic whose stamps count."""
        for record in read_ahead(bag.records({leader, *topics})):
            yield self.read(record.time / 1e9, header_stamp(record.payload) if record.topic == leader else 0), record
