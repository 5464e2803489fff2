"""Match a TPC's tracks to true particles, by ALICE's definitions.

A cluster carries the labels of its digits, and a digit that of the particle that gave it most. A track takes its commonest
label, and is a fake if under 90% of its clusters carry it. Of a particle's other tracks the longest has found it, and the
rest are clones.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy import int32

from reco.engine.chain import Chain
from reco.engine.errors import RecoError
from reco.engine.event import Event
from reco.engine.kernel import kernel
from reco.engine.primitives import atomic_max
from reco.engine.run import Run
from reco.engine.steps import Processor
from reco.engine.table import Out, Table, column
from reco.tpc.charge_map import CHARGE_MAP, Charges, Digits, Frame, PadWords, RowTiles, Tiles, digit_at, pad_row_of
from reco.tpc.clustering import connected_digit
from reco.tpc.detector import Chamber
from reco.tpc.event import TpcEvent
from reco.tpc.packing import POSITION_STEPS, TIME_BITS, Clusters
from reco.tpc.peaks import Image

MOST_LABELS = 6  # of one cluster
AROUND = tuple(
    sorted(itertools.product(range(-2, 3), repeat=2), key=lambda cell: cell[0] ** 2 + cell[1] ** 2)
)  # the nearest first
LEAST_PURITY = 0.9
FINDABLE_CLUSTERS, FINDABLE_ETA, FINDABLE_PT = 70, 0.9, 0.2


class DigitLabels(Table):
    """The truth of each input digit."""

    particle = column(int32, "The particle that gave it the most charge, or -1.")


class MappedLabels(Table, rows=Charges):
    """The same, in the order of the charge map."""

    particle = column(int32, "The particle, or -1.", initial=-1)


class ClusterLabels(Table, rows=Clusters):
    """The truth of each cluster."""

    particle = column(int32, "Its particles, and then -1.", shape=(MOST_LABELS,), initial=-1)


@kernel(over=Digits)
def map_labels(
    i: int,
    digits: Digits,
    labels: DigitLabels,
    chamber: Chamber,
    rows: RowTiles,
    tiles: Tiles,
    words: PadWords,
    mapped: Out[MappedLabels],
) -> None:
    """Each label goes where its charge went."""
    digit = digit_at(pad_row_of(i, digits, chamber), digits.pad[i], digits.time[i], rows, tiles, words)
    if digit >= 0:
        atomic_max(mapped.particle, digit, labels.particle[i])


@kernel(over=Clusters)
def label_clusters(
    i: int,
    clusters: Clusters,
    mapped: MappedLabels,
    chamber: Chamber,
    rows: RowTiles,
    tiles: Tiles,
    words: PadWords,
    charges: Charges,
    labels: Out[ClusterLabels],
) -> None:
    """Collect the different labels among the cells that a cluster there takes charge from."""
    pad = (clusters.packed_pad[i] + POSITION_STEPS // 2) // POSITION_STEPS
    time, n = (clusters.time_and_flags[i] % (1 << TIME_BITS) + POSITION_STEPS // 2) // POSITION_STEPS, 0
    image = Image(pad_row_of(i, clusters, chamber), pad, time, rows, tiles, words, charges)
    for pads, bins in AROUND:
        digit = connected_digit(image, pads, bins)
        is_new = digit >= 0 and mapped.particle[digit] >= 0 and n < MOST_LABELS
        for earlier in range(n):
            is_new = is_new and labels.particle[i, earlier] != mapped.particle[digit]
        if is_new:
            labels.particle[i, n], n = mapped.particle[digit], n + 1


LABELLING = Processor("labelling", [map_labels, label_clusters], __doc__)


class TpcMatches(NamedTuple):
    particles: pd.DataFrame  # truth's columns by row, its hits, its clusters (a shared one counts in part), its track or -1
    labels: np.ndarray  # each cluster's particles, and then -1
    tracks: pd.DataFrame  # by track: its hits, its commonest particle or -1, their purity, and whether it is a fake or a clone

    def findable(self, min_pt: float = FINDABLE_PT) -> pd.DataFrame:
        cuts = f"origin == 0 and pt > {float(min_pt)} and abs(eta) < {FINDABLE_ETA} and clusters >= {FINDABLE_CLUSTERS}"
        return self.particles.query(cuts)


def cluster_labels(run: Run) -> np.ndarray:
    event: Any = run.event
    if not isinstance(event, TpcEvent) or event.truth is None:
        raise RecoError("This event has no truth of a TPC's: only a simulated frame has.")
    inputs = [Digits, Frame, DigitLabels, Clusters]
    chain = Chain([CHARGE_MAP, LABELLING], inputs=inputs, constants=event.detector.tables, products=[ClusterLabels])
    chain = chain.with_settings({name: setting.value for name, setting in run.chain.settings.items() if name in chain.settings})
    given = Event({DigitLabels: {"particle": event.truth.labels}, Clusters: run.columns(Clusters)})
    given.tables |= event.tables
    return chain.run(given, "cpu").columns(ClusterLabels)["particle"]


def _commonest(owner: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    """For each owner of clusters: the label that most of them carry, and how many do."""
    keys, counts = np.unique((owner.astype(np.int64)[:, None] << 32 | labels)[labels >= 0], return_counts=True)
    pairs = pd.DataFrame({"particle": keys & 0xFFFFFFFF, "common": counts}, keys >> 32).sort_values("common", kind="stable")
    return pairs[~pairs.index.duplicated(keep="last")]


def match_tpc(run: Run) -> TpcMatches:
    labels, fitted, event = cluster_labels(run), run.columns("tracks"), run.event
    particles = pd.DataFrame(event.truth.particles).rename_axis("particle_id")  # type: ignore[attr-defined]
    shares = np.broadcast_to(1 / np.maximum((labels >= 0).sum(axis=1, keepdims=True), 1), labels.shape)
    particles["clusters"] = np.bincount(labels[labels >= 0], shares[labels >= 0], len(particles))
    tracks = pd.DataFrame({"hits": fitted["n_hits"]})
    best = _commonest(np.repeat(np.arange(len(tracks)), tracks.hits), labels[run.columns("track_hits")["hit"]])
    tracks["particle"] = best.particle.reindex(tracks.index, fill_value=-1)
    tracks["purity"] = best.common.reindex(tracks.index, fill_value=0) / tracks.hits
    tracks["fake"] = ~(tracks.purity >= LEAST_PURITY)
    good = tracks[~tracks.fake].sort_values("hits", ascending=False, kind="stable").particle
    tracks["clone"] = good.duplicated().reindex(tracks.index, fill_value=False)
    found = good.drop_duplicates()
    particles["track"] = pd.Series(found.index, found.to_numpy()).reindex(particles.index, fill_value=-1)
    particles["hits"] = np.bincount(labels[labels >= 0], minlength=len(particles))
    return TpcMatches(particles, labels, tracks)
