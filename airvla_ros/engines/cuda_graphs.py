"""Capture work in a CUDA graph, and time it there."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import torch

T = TypeVar("T")
_REPLAYS = 15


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
    """The best of several replays, since whatever else uses the GPU can only add to one."""
    replay, _ = capture(work)
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(_REPLAYS + 1)]
    for mark in marks:
        replay()
        mark.record()
    marks[-1].synchronize()
    return float(min(start.elapsed_time(end) for start, end in itertools.pairwise(marks)))
