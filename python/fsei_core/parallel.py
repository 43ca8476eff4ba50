"""Spreading work on bursts over threads. The compiled stages release the GIL, so threads use every core."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import chain, islice
from typing import TypeVar

from .burst import Burst

Input = TypeVar("Input")
Item = TypeVar("Item")

MAX_THREAD_COUNT = 1024
_MAX_DEFAULT_THREAD_COUNT = 32
# A chunk is a few milliseconds of work: long against a switch of threads, and short against a verdict's latency.
_CHUNK_SAMPLE_COUNT = 2**14
_MAX_CHUNK_LENGTH = 64
_PENDING_CHUNKS_PER_THREAD = 4
_MAX_PENDING_SAMPLE_COUNT = 2**25


def count_allowed_cores() -> int:
    """Return the number of cores that the CPU affinity and the variable OMP_NUM_THREADS allow."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(min(core_count, int(limit) if limit.isdecimal() else _MAX_DEFAULT_THREAD_COUNT), 1)


def map_chunks(
    function: Callable[[list[Burst]], list[Item]], bursts: Iterable[Burst], thread_count: int = 0
) -> Iterator[Item]:
    """Yield the items that `function` returns for consecutive chunks of `bursts`, in order and in bounded memory.

    The threads work ahead of the consumer. A `thread_count` of 0 selects every allowed core.
    """
    thread_count = thread_count or count_allowed_cores()
    chunks = _split_into_chunks(bursts)
    leading_chunks = list(islice(chunks, 2))
    if thread_count == 1 or len(leading_chunks) < 2:
        for chunk, _ in chain(leading_chunks, chunks):
            yield from function(chunk)
        return
    executor = _get_executor(thread_count, os.getpid())
    pending: deque[tuple[Future[list[Item]], int]] = deque()
    for chunk, sample_count in chain(leading_chunks, chunks):
        pending.append((executor.submit(function, chunk), sample_count))
        while (
            len(pending) >= _PENDING_CHUNKS_PER_THREAD * thread_count
            or sum(count for _, count in pending) > _MAX_PENDING_SAMPLE_COUNT
        ):
            yield from pending.popleft()[0].result()
    while pending:
        yield from pending.popleft()[0].result()


def map_items(function: Callable[[Input], Item], inputs: Sequence[Input], thread_count: int = 0) -> list[Item]:
    """Return `function` of each of `inputs`. Do not call this from a function that runs in these threads."""
    thread_count = thread_count or count_allowed_cores()
    if thread_count == 1 or len(inputs) < 2:
        return list(map(function, inputs))
    return list(_get_executor(thread_count, os.getpid()).map(function, inputs))


def _split_into_chunks(bursts: Iterable[Burst]) -> Iterator[tuple[list[Burst], int]]:
    """Yield each chunk with its number of samples."""
    chunk = []
    sample_count = 0
    for burst in bursts:
        chunk.append(burst)
        sample_count += getattr(burst.iq, "size", 0)  # The function reports samples that are no array.
        if sample_count >= _CHUNK_SAMPLE_COUNT or len(chunk) >= _MAX_CHUNK_LENGTH:
            yield chunk, sample_count
            chunk = []
            sample_count = 0
    if chunk:
        yield chunk, sample_count


@cache
def _get_executor(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Return a shared pool. A forked process needs its own, because it inherits no threads."""
    return ThreadPoolExecutor(thread_count, "fsei")
