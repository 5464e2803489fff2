"""TRUTH SEEDING, which is no reconstruction: each true particle's hits in its first three layers become a candidate.

It shows what track following, association and the fit achieve when seeding makes no mistakes.
"""

import numpy as np
import pandas as pd
from numpy import int32

from reco import kernels as rk
from reco.pixels.clustering import CellClusters
from reco.silicon.detector import SiliconDetector
from reco.silicon.overlaps import HITS_PER_LAYER
from reco.tracking.hits import CandidateHits, CandidateNumbers, CandidateRoom, Candidates, Hits

SEED_LAYERS = 3
SEED_HITS = SEED_LAYERS * HITS_PER_LAYER
SEED_SCORE = 30.0


class TrueSeeds(rk.Table):
    """TRUTH: one row for each particle with hits in three layers."""

    cell = rk.column(int32, "One input cell of each of its first hits, from the inside out; then -1.", shape=(SEED_HITS,))


def true_seeds(
    cells: rk.Columns, hit_ids: np.ndarray, detector: SiliconDetector, particles: rk.Columns, labels: rk.Columns
) -> rk.Columns:
    """`hit_ids` names each cell's hit. A hit stands for the cell with its largest charge."""
    table = pd.DataFrame(cells).assign(hit_id=hit_ids).rename_axis("cell").reset_index()
    table = table.sort_values(["charge", "module", "ch0", "ch1"]).drop_duplicates("hit_id", keep="last")
    table = table.merge(pd.DataFrame(labels)[["hit_id", "particle_id"]]).merge(pd.DataFrame(particles), on="particle_id")

    # Order each particle's hits from its vertex outwards, and number the layers as it meets them.
    position = detector.positions(table.module.to_numpy(), table[["ch0", "ch1"]].to_numpy())
    table["distance"] = np.linalg.norm(position - table[["vx", "vy", "vz"]].to_numpy(), axis=1)
    table = table.assign(layer=detector.layer_groups[table.module]).sort_values(["particle_id", "distance", "module"])
    table["layers"] = (~table.duplicated(["particle_id", "layer"])).groupby(table.particle_id).cumsum()

    # Keep the hits in the first layers, of the particles that have that many layers.
    table = table[table.layers <= SEED_LAYERS].groupby(["particle_id", "layers"]).head(HITS_PER_LAYER)
    by_particle = table[table.groupby("particle_id").layers.transform("max") == SEED_LAYERS].groupby("particle_id")
    seeds = np.full((by_particle.ngroups, SEED_HITS), -1, np.int32)
    seeds[by_particle.ngroup(), by_particle.cumcount()] = by_particle.obj.cell
    return {"cell": seeds}


@rk.kernel(over=TrueSeeds)
def count_true_seeds(i: int, chosen: rk.Out[CandidateNumbers]) -> None:
    """TRUTH SEEDING: every true seed becomes a candidate."""
    chosen.count[i] = 1


@rk.kernel(over=TrueSeeds)
def make_room_for_true_seeds(i: int, room: rk.Out[CandidateRoom]) -> None:
    """TRUTH SEEDING: set aside rows for its hits."""
    room.count[i] = SEED_HITS


def is_listed(hit: int, begin: int, end: int, listed: CandidateHits) -> bool:
    for row in range(begin, end):
        if listed.hit[row] == hit:
            return True
    return False


@rk.kernel(over=TrueSeeds)
def copy_true_seeds(
    i: int,
    seeds: TrueSeeds,
    labels: CellClusters,
    hits: Hits,
    room: CandidateRoom,
    candidates: rk.Out[Candidates],
    listed: rk.Out[CandidateHits],
) -> None:
    """TRUTH SEEDING: look up the cluster of each of its cells."""
    first = room.start[i]
    row = first
    for k in range(SEED_HITS):
        hit = labels.cluster[seeds.cell[i, k]] if seeds.cell[i, k] >= 0 else -1
        if hit >= 0 and not is_listed(hit, first, row, listed):  # two of its hits may have merged into one cluster
            listed.hit[row] = hit
            listed.layer[row] = hits.layer[hit]
            row += 1
    candidates.first_hit[i] = first
    candidates.n_hits[i] = row - first
    candidates.score[i] = SEED_SCORE
    candidates.q_over_pt[i] = 0.0


TRUTH_SEEDING = rk.Processor(
    "truth_seeding",
    [count_true_seeds, rk.Scan(CandidateNumbers), make_room_for_true_seeds, rk.Scan(CandidateRoom), copy_true_seeds],
    __doc__,
)
