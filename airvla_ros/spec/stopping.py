"""Signals end a command as an exception does, so that it cleans up; and its workers end with it."""

import ctypes
import math
import multiprocessing
import os
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
_SECONDS_TO_CLEAN_UP = 5  # `timeout` and shells send a signal twice, to the process and to its group
_PR_SET_PDEATHSIG = 1


class Stopped(KeyboardInterrupt):
    """Python would end by SIGINT, whatever the exit code, once a plain one had passed through a library's `exec`."""


def interrupt_on_signals() -> list[str]:
    """Each raises `Stopped`, unless it is ignored, as under nohup. The list gets their names."""
    interrupted_at, received = -math.inf, []

    def interrupt(number: int, _: object) -> None:
        nonlocal interrupted_at
        if time.monotonic() - interrupted_at > _SECONDS_TO_CLEAN_UP:
            interrupted_at = time.monotonic()
            received.append(signal.Signals(number).name)
            raise Stopped

    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)
    return received


def _leave(*_: object) -> None:
    from airvla_ros.spec.files import discard_drafts  # pydantic would slow `--help` down

    discard_drafts()
    os._exit(1)


def _end_with(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to all; the parent then ends the workers
    signal.signal(signal.SIGTERM, _leave)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    if os.getppid() != parent:
        _leave()


class _Pool(ProcessPoolExecutor):
    def submit(self, *arguments, **options):  # type: ignore[no-untyped-def]
        """A worker starts here, and inherits the mask, so Ctrl-C cannot meet it while it is still importing."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGHUP])
        try:
            return super().submit(*arguments, **options)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def worker_pool(workers: int) -> Iterator[ProcessPoolExecutor]:
    """Use `submit`: `map` cancels its jobs on the way out, which Python 3.11 then trips over."""
    others = set(multiprocessing.active_children())
    with _Pool(workers, multiprocessing.get_context("spawn"), _end_with, (os.getpid(),)) as pool:
        try:
            yield pool
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
            raise
