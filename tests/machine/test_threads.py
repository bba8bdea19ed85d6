"""How many threads torch gets, and when they stop spinning."""

import os
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest
import torch

from trainers.machine import threads

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs libgomp")


@pytest.mark.parametrize(
    ("device", "granted", "stated", "expected"),
    [("cpu", 8, None, 8), ("cuda", 32, None, 4), ("cuda", 2, None, 2), ("cuda", 32, 16, 16)],
)
def test_threads_stay_within_the_grant_and_are_few_on_a_gpu(
    monkeypatch, device, granted, stated, expected
):
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setattr(torch, "get_num_threads", lambda: stated or 64)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", str(granted))
    monkeypatch.setenv("OMP_NUM_THREADS", str(stated or ""))
    assert threads.default_threads(torch.device(device)) == expected


@linux_only
@pytest.mark.parametrize(("count", "neighbours", "excess"), [(2, 0, 0), (2, 1, 1), (1, 1, 0)])
def test_only_other_processes_on_our_cores_count_as_a_crowd(monkeypatch, count, neighbours, excess):
    """Of four cores, two are ours. We keep one busy, and strangers both of the others."""
    clock = SimpleNamespace(seconds=0.0)

    def wait(seconds):
        clock.seconds += seconds

    def cpu_times(percpu):
        loads = 1, neighbours, 1, 1
        return [SimpleNamespace(user=load * clock.seconds, nice=0, system=0) for load in loads]

    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 1})
    monkeypatch.setattr(psutil, "cpu_times", cpu_times)
    times = SimpleNamespace(monotonic=lambda: clock.seconds, process_time=lambda: clock.seconds)
    monkeypatch.setattr(threads, "time", times)
    assert next(threads._excess_demand(count, SimpleNamespace(wait=wait))) == pytest.approx(excess)


@linux_only
def test_threads_sleep_from_when_a_neighbour_comes_until_it_has_gone(monkeypatch):
    events, looked, before = [], threading.Event(), torch.get_num_threads()

    def excess_demand(count, ended):
        for excess in 0, 0.2, 1, 0.2, 0, 1:
            events.append(excess)
            yield excess
        looked.set()

    @contextmanager
    def sleeping_waits(count):
        events.append("sleep")
        yield
        events.append("spin")

    monkeypatch.setattr(threads, "_excess_demand", excess_demand)
    monkeypatch.setattr(threads, "_sleeping_waits", sleeping_waits)
    with threads.using_threads(before + 1):
        assert looked.wait(10) and torch.get_num_threads() == before + 1
    assert events == [0, 0.2, 1, "sleep", 0.2, 0, "spin", 1, "sleep", "spin"]
    assert torch.get_num_threads() == before


@linux_only
def test_sleeping_gives_libgomp_more_threads_than_cores():
    """That is what stops its spinning. benchmarks/shared_host.py measures the gain."""

    def native():
        python = {thread.native_id for thread in threading.enumerate()}
        return {thread.id for thread in psutil.Process().threads()} - python

    before, pause = native(), threading.Event()
    with threads._sleeping_waits(2):
        assert any(
            len(native() - before) + 2 > os.cpu_count() or pause.wait(0.01) for _ in range(999)
        )
