"""Capture work in a CUDA graph, and time it there."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch

T = TypeVar("T")
_REPEATS = 20


@functools.cache
def _side_stream() -> torch.cuda.Stream:
    """Only one, since cuBLAS keeps a workspace for each."""
    return torch.cuda.Stream()


def capture(work: Callable[[], T], pool: Any = None) -> tuple[Callable[[], None], T]:
    """A function that replays `work`, and the tensors that each replay fills."""
    side = _side_stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        work()  # compiling, tuning and cuBLAS's set-up cannot be captured
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    # Thread-local, so that the node's other threads may go on with their own work.
    with torch.cuda.graph(graph, pool=pool, stream=side, capture_error_mode="thread_local"):
        result = work()
    return graph.replay, result


def replay_ms(work: Callable[[], object]) -> float:
    """The best of several replays."""
    replay, _ = capture(work)
    times = []
    for _ in range(5):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return float(min(times))


def cold_microseconds(work: Callable[[], object]) -> float:
    """One op's time with its weights out of the cache, as they are in a real chunk."""
    filler = torch.zeros(torch.cuda.get_device_properties().L2_cache_size // 2, device="cuda")

    def repeated(op: Callable[[], object]) -> None:
        for _ in range(_REPEATS):
            filler.max()
            op()

    return 1000 * (replay_ms(lambda: repeated(work)) - replay_ms(lambda: repeated(lambda: None))) / _REPEATS
