"""Measurements for the lesson on filling a GPU. Each gives a number for every way that its place has."""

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
    ways = {"one by one": False} | ({"in a graph": True} if on == "gpu" else {})
    rate = functools.partial(qa.event_rate, chain, rk.Event({Counter: {"n": [0]}}), on, SECONDS[on], lanes=1)
    return {way: 1e6 / LAUNCHES / rate(graph=graph) for way, graph in ways.items()}


def transfers(on: str) -> dict[str, float]:
    """GB/s"""
    records = np.ones((MOVED, 4), np.float32)
    if on == "cpu":
        columns, copy = np.ones((4, MOVED), np.float32), records.copy()
        ways = {"copy": lambda: np.copyto(copy, records), "turn records into columns": lambda: np.copyto(columns, records.T)}
    else:
        import cupy
        import cupyx

        there, pinned = cupy.asarray(records), cupyx.zeros_like_pinned(records)

        def upload(source: np.ndarray) -> None:
            there.set(source)
            cupy.cuda.Device().synchronize()

        ways = {"upload": lambda: upload(records), "upload from pinned memory": lambda: upload(pinned)}
    return {way: records.nbytes / 1e9 / min(timeit.repeat(move, number=1, repeat=3)) for way, move in ways.items()}


def ladder(on: str) -> dict[str, float]:
    """events of 10 collisions a second"""
    return qa.ladder(reco.chain("silicon", pixels_only=True), _events(10), on, batch=32, seconds=SECONDS[on]).to_dict()


def offload(on: str) -> dict[str, float]:
    """events of 200 collisions a second, when clustering stays on the host"""
    if on == "cpu":
        return {}
    rate = functools.partial(
        qa.event_rate, reco.chain("silicon", pixels_only=True), _events(200), {"*": on, "clustering": "cpu:1"}
    )
    return {"blocking: one lane": rate(lanes=1), "asynchronous: two lanes": rate(lanes=2)}
