"""Tables share one block of memory, and never at the same time."""

import itertools

import numpy as np
import pytest

import reco
from reco.plot.arena import layout_of


@pytest.mark.parametrize("name", ["finished", "tpc_run"])
def test_live_tables_never_overlap_and_reuse_saves_memory(name, request):
    run = request.getfixturevalue(name)
    layout = layout_of(run)
    for step in run.chain.steps:
        later = {version for other in run.chain.steps[step.index :] for version in other.reads if version.writer < step.index}
        live = {min(layout.offsets[version].values()): version for version in (*later, *step.writes)}
        sizes = {offset: max(buffer.bytes for buffer in run.store.copies[v].values()) for offset, v in live.items()}
        assert len(live) == len(later) + len(step.kernel.tables(reco.engine.table.Access.OUT))
        assert all(
            one + sizes[one] <= other
            for one, other in itertools.pairwise(sorted(live))
            if live[one].table.table_rows is not reco.kernels.Appended
        )
    assert 1.7 * layout.bytes < layout.bytes_without_reuse


@pytest.mark.slow
def test_events_of_any_size_give_the_same_bits_in_the_arena(device):
    chain, events = reco.chain("silicon", pixels_only=True), [reco.simulate(collisions=n, seed=n) for n in (3, 2, 12, 3, 12)]
    on = {"*": "cpu", "clustering": device, "fit": device}
    runs = [chain.run(event, on) for event in events]
    assert [run.digest() for run in runs] == [chain.start(event, "cpu").finish().digest() for event in events]
    assert {memory.name for memory in chain.pool.arenas[0].blocks} == {"host", device}
    block = chain.pool.arenas[0].blocks[reco.engine.memory.HOST]
    block[:] = 0xAB
    assert chain.run(events[2], on).digest() == runs[2].digest() and np.mean(block != 0xAB) > 0.1


def test_the_charge_map_does_not_grow_with_pads_times_length(tpc_chain):
    digits = {
        "sector": np.arange(36),
        "row": np.arange(36),
        "pad": np.arange(36),
        "time": np.arange(36) * 400,
        "adc": np.full(36, 9),
    }
    run = tpc_chain.start(reco.read(digits, detector="tpc"), "cpu").until("ordering")
    assert len(run["clusters"]) == len(run["pad_words"]) == 36 and layout_of(run).bytes < 0.01 * 36 * 14_560 * 14_000
