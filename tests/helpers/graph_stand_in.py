"""A place that replays graphs on the CPU, so that slabs, batches and their guards are tested without a GPU."""

import contextlib
import ctypes
import threading
import time

import numpy as np

from reco.engine.compile.words import launch_words
from reco.engine.graph_layout import HALTED, RUNNING, SKIPPING
from reco.engine.memory import Memory
from reco.engine.places.cpu import CPU_PROGRAMS, Cpu


def at(address, count=1, dtype=np.int64):
    return np.frombuffer((ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(int(address)), dtype)


class Queue:
    mark, time_of = staticmethod(time.perf_counter), staticmethod(float)

    def __init__(self, place):
        self.place = place

    def pinned(self, shape, dtype):
        return np.full(shape, 99, dtype)

    def upload(self, address, pitch, rows):
        for k, row in enumerate(rows):
            at(address + k * pitch, row.size, row.dtype)[:] = row.ravel()

    def download(self, rows, address, pitch):
        self.place.downloaded += rows.nbytes
        self.copy(rows.ctypes.data, rows.strides[0], address, pitch, rows[0].nbytes, len(rows))

    def copy(self, to, to_pitch, source, source_pitch, width, height):
        for k in range(height):
            ctypes.memmove(to + k * to_pitch, source + k * source_pitch, width)

    def capture(self, enqueue):
        with self.place.capturing:
            self.place.nodes = nodes = []
            enqueue()
        return nodes

    def launch(self, nodes, fills_gpu):
        self.place.replays += 1
        for node, (events, stride) in nodes:
            for event in range(events):
                node(event * stride)

    def wait(self, what, asleep=False):
        pass


class DirtyMemory(Memory):
    free = 10**12

    def available(self):
        return self.free

    def empty(self, shape, dtype):
        if (size := int(np.prod(shape)) * np.dtype(dtype).itemsize) > self.free:
            raise MemoryError
        return np.full(size, 0xAB, np.uint8).view(dtype).reshape(shape)


class StandIn(Cpu):
    has_graphs = True
    downloaded = 0  # bytes
    labelled = staticmethod(contextlib.nullcontext)

    def __init__(self):
        super().__init__("gpu:9", 1)
        self.memory, self.guarded, self.capturing, self.replays = DirtyMemory(self.name), self, threading.Lock(), 0
        self.programs = CPU_PROGRAMS["cpu"]
        self.usual_lanes = 4

    def in_lane(self, options):
        return contextlib.nullcontext(Queue(self))

    def prepare(self, kernels, math, events=1):
        super().prepare(kernels, math)

    def enqueue(self, kernel, math, rows, words, batch, exclusive, in_common):
        program = self.programs.get(kernel, math)
        columns = [[k not in in_common] * len(one.table.table_columns) for k, one in enumerate(kernel.parameters)]
        flags = np.array(launch_words(1, 1, [(1, 0, own) for own in columns]))  # 1 for each address in the event's slab

        def node(shift):
            own = np.array(words) + flags * shift
            assert at(own[0])[0] or at(own[1])[0] <= rows
            assert program(own.ctypes.data, 0, 0, min(rows, int(at(own[1])[0])), True) is None

        self.nodes.append((node, batch))

    def enqueue_scan(self, capacity, addresses, batch):
        def node(shift):
            halt, rows, count, _, start, total = np.array(addresses) + shift
            if not at(halt)[0]:
                counts = at(count, at(rows)[0], np.int32)
                at(start, len(counts), np.int32)[:], at(total)[0] = np.cumsum(counts) - counts, counts.sum()

        self.nodes.append((node, batch))

    def enqueue_clearing(self, most_bytes, clear_ops, slab, address, batch):
        def node(shift):
            for column, rows, capacity, row_bytes, pattern, source in at(address, 6 * clear_ops).reshape(-1, 6).tolist():
                if row_bytes and bool(source) != (at(slab + shift)[0] == SKIPPING):
                    continue
                if (rows := capacity if rows < 0 else at(slab + shift + rows)[0]) > capacity:
                    at(slab + shift)[0] = HALTED
                else:
                    words = -(-rows * row_bytes // 8)
                    at(slab + shift + column, words)[:] = at(slab + shift + source, words) if source else pattern

        self.nodes.append((node, batch))

    def enqueue_round_end(self, slab, end, batch):
        def node(shift):
            halt = at(slab + shift)
            if halt[0] == RUNNING:
                at(slab + shift + end.rounds_offset)[0] = end.number
            if halt[0] != HALTED:
                halt[0] = end.if_converged if at(slab + shift + end.flag_offset)[0] & end.flag_bits else end.otherwise

        self.nodes.append((node, batch))

    def enqueue_stamp(self, address):
        self.nodes.append((lambda _: at(address).fill(time.perf_counter_ns()), (1, 0)))
