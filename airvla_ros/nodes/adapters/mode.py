"""An autopilot's mode, told on two topics."""

from collections.abc import Callable
from typing import Any

from airvla_ros.nodes.adapters.base import ModeCallback

Judge = Callable[[Any], str]  # from a message to why the autopilot would not take commands, or ""


class TwoReports:
    """Only the main report shows that the autopilot is alive. The other can but add an objection."""

    def __init__(self, callback: ModeCallback, main: Judge, other: Judge) -> None:
        self._callback, self._judge_main, self._judge_other = callback, main, other
        self._problem: str | None = None
        self._objection = ""

    def on_main(self, message: Any) -> None:
        self._problem = self._judge_main(message)
        self._callback(self._problem or self._objection)

    def on_other(self, message: Any) -> None:
        before, self._objection = self._objection, self._judge_other(message)
        if self._objection != before and self._problem is not None:
            self._callback(self._problem or self._objection)
