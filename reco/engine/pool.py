"""What a chain keeps from one event to the next: arenas, graphs, and the sizes that its events have needed."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from reco.engine.arena import Arena
from reco.engine.blueprint import Blueprint
from reco.engine.graph import Graph, Shape
from reco.engine.memory import MAX_ROWS
from reco.engine.places.base import Place
from reco.engine.steps import Size

if TYPE_CHECKING:
    from reco.engine.chain import Chain
    from reco.engine.run import Run


class Pool:
    """A lane takes an arena or a graph for itself, and hands it back only if all went well."""

    def __init__(self) -> None:
        self.arenas: list[Arena] = []
        self.graphs: list[Graph] = []
        self._demands: dict[Size, int] = {}
        self._blueprint: Blueprint | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple:
        return Pool, ()

    @property
    def bytes(self) -> int:
        """Of the graphs and arenas that no lane is using."""
        blocks = (block for arena in self.arenas for block in arena.blocks.values() if block is not None)
        return sum(graph.bytes for graph in self.graphs) + sum(block.nbytes for block in blocks)

    @property
    def knows_sizes(self) -> bool:
        return bool(self._demands)

    def release(self) -> None:
        """Give that memory back."""
        with self._lock:
            self.arenas, self.graphs = [], []

    def take_arena(self, chain: Chain) -> Arena:
        with self._lock:
            return self.arenas.pop() if self.arenas else Arena(chain.plan, chain.results(), chain.memory_limit)

    def learn(self, run: Run) -> None:
        """Kernel by kernel, each table gets just the rows that it needs. The next graphs are made to that measure."""
        sizes = [*run.store.sizes, *(step.threads for step in run.chain.steps)]
        with self._lock:
            self._demands = {size: max(run.store.rows(size), self._demands.get(size, 0)) for size in sizes}
            if self._blueprint and any(rows > self._blueprint.capacity[size] for size, rows in self._demands.items()):
                self._blueprint, self.graphs = None, []

    def blueprint(self, chain: Chain) -> Blueprint | None:
        """None before the first event, and if the headroom would pass a limit."""
        with self._lock:
            if self._demands and not self._blueprint:
                self._blueprint = Blueprint(chain, self._demands)
            made = self._blueprint
        return (
            made if made and made.most.max() < MAX_ROWS and made.slab_bytes <= (chain.memory_limit or made.slab_bytes) else None
        )

    def take_graph(self, blueprint: Blueprint, gpu: Place, shape: Shape) -> Graph | None:
        """Those of another shape make way."""
        with self._lock:
            self.graphs = [g for g in self.graphs if g.blueprint is blueprint and (g.gpu is not gpu or g.shape == shape)]
            if graph := next((graph for graph in self.graphs if graph.gpu is gpu), None):
                self.graphs.remove(graph)
        return graph if graph and graph.is_current() else None

    def hand_back(self, used: Graph | Arena) -> None:
        with self._lock:
            if isinstance(used, Arena):
                self.arenas.append(used)
            elif used.blueprint is self._blueprint:
                self.graphs.append(used)
