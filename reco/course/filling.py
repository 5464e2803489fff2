"""Measurements for the lesson on filling a GPU. Each gives a number for every method that its place offers."""

from __future__ import annotations

import functools
import timeit
from typing import Any

import numpy as np

import reco
from reco import kernels as rk
from reco import qa

LAUNCHES = 100
MOVED = 2**22  # hits, of four numbers each
SECONDS = {"cpu": 0.3, "gpu": 1.0}  # for each rate


class Counter(rk.Table):
    n = rk.column(np.int32, "How often the kernel has run.")


@rk.kernel(over=Counter)
def count(i: int, counter: rk.InOut[Counter]) -> None:
    counter.n[i] += 1


@functools.cache
def _events(collisions: int) -> list[Any]:
    return [reco.simulate(collisions=collisions, seed=seed) for seed in range(1, 5)]


def launches(on: str) -> dict[str, float]:
    """µs for each launch of a kernel with one thread"""
    chain = rk.Chain([rk.Processor("counting", [count] * LAUNCHES)], inputs=[Counter], products=[Counter])
    methods = {"one by one": False, "in a graph": True} if on == "gpu" else {"one by one": False}
    rate = functools.partial(qa.event_rate, chain, rk.Event({Counter: {"n": [0]}}), on, SECONDS[on], lanes=1)
    return {method: 1e6 / LAUNCHES / rate(graph=graph) for method, graph in methods.items()}


def transfers(on: str) -> dict[str, float]:
    """GB/s"""
    records = np.ones((MOVED, 4), np.float32)
    if on == "cpu":
        columns = np.ones((4, MOVED), np.float32)
        copy = records.copy()
        methods = {"copy": lambda: np.copyto(copy, records), "turn records into columns": lambda: np.copyto(columns, records.T)}
    else:
        import cupy
        import cupyx

        on_device = cupy.asarray(records)
        pinned = cupyx.zeros_like_pinned(records)

        def upload(source: np.ndarray) -> None:
            on_device.set(source)
            cupy.cuda.Device().synchronize()

        methods = {"upload": lambda: upload(records), "upload from pinned memory": lambda: upload(pinned)}
    return {method: records.nbytes / 1e9 / min(timeit.repeat(move, number=1, repeat=3)) for method, move in methods.items()}


def ladder(on: str) -> dict[str, float]:
    """events of 10 collisions a second"""
    return qa.ladder(reco.chain("silicon", pixels_only=True), _events(10), on, batch=32, seconds=SECONDS[on]).to_dict()


def offload(on: str) -> dict[str, float]:
    """events of 200 collisions a second, when clustering stays on the host"""
    if on == "cpu":
        return {}
    chain = reco.chain("silicon", pixels_only=True)
    rate = functools.partial(qa.event_rate, chain, _events(200), {"*": on, "clustering": "cpu:1"})
    return {"blocking: one lane": rate(lanes=1), "asynchronous: two lanes": rate(lanes=2)}
