"""Who has the aircraft. It becomes ours only when the pilot switches modes while we stand by."""

from typing import NamedTuple

from airvla_ros.control.watch import Instant, Watch


class Mode(NamedTuple):
    """One report of the autopilot's."""

    problem: str = ""  # why it would not take commands
    pilots: bool = False  # it is in another mode than ours by the pilot's choice, and not by a failsafe
    on_ground: bool = False


class HandOver:
    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self._problem = ""
        self.offered = False  # the next switch to our mode is the pilot's own

    def report(self, mode: Mode, now: Instant, standing_by: bool) -> None:
        # After a silence, the switch may have been made long ago.
        self.offered = mode.pilots if mode.problem else self.offered and standing_by and not self.watch.problem(now)
        self._problem = mode.problem
        self.watch.beat(now)

    def problem(self, now: Instant) -> str:
        return self.watch.problem(now) or self._problem

    def take(self, now: Instant) -> str:
        """Why the aircraft is not ours yet. If there is no reason, it now is."""
        if problem := self.problem(now):
            return problem
        offered, self.offered = self.offered, False
        return "" if offered else "the pilot must leave the mode and hand over again, now that we are enabled"
