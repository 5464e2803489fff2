"""Choose which seeds to follow next.

A track leaves many chains: one in the even rows and one in the odd, and more wherever a link failed. Following them all
would find it some ten times over. So seeds are followed in rounds, the long ones first, and a seed is skipped if earlier
tracklets have already passed through its hits.
"""

from numpy import float32, int8, int32

from reco import kernels as rk
from reco.tpc.detector import MOST_ROWS, Chamber
from reco.tpc.hits import Hits, row_of
from reco.tpc.links import Links, Seeds


class SeedCuts(rk.Settings):
    min_chain = rk.setting(0, "A seed with a shorter chain waits for a later round.", limits=(0, MOST_ROWS))
    row_step = rk.setting(1, "With 2, so does one in the odd rows.", limits=(1, 2))
    max_visited = rk.setting(0.7, "A seed is skipped if tracklets hold a larger share of its chain.", limits=(0, 1))


class Tracklets(rk.Table, rows=Seeds):
    """What became of each seed. Several tracklets may be the same track."""

    n_hits = rk.column(int32, "How many hits it has, or -1 if it was not followed.", initial=-1)
    quality = rk.column(float32, "The higher, the better.")
    q_over_pt = rk.column(float32, "A first estimate.", "1/GeV")
    hit = rk.column(int32, "Its hit in each row, or -1.", shape=(MOST_ROWS,), initial=-1)


class Visits(rk.Table, rows=Hits):
    """The hits that tracklets have found so far."""

    visited = rk.column(int8, "1 if a tracklet holds it.")


class DueSeeds(rk.Table, rows=rk.Appended):
    """The seeds that this round follows."""

    seed = rk.column(int32, "A row of the seeds.")


class SeedChains(rk.Group):
    """Each seed's first hit, and the links that lead on from it."""

    seeds: Seeds
    links: Links


class Followed(rk.Group):
    """What the rounds so far have found."""

    tracklets: Tracklets
    visits: Visits


@rk.kernel(over=Seeds)
def open_tracklets(i: int, followed: rk.Out[Followed]) -> None:
    """No seed is followed yet, and no hit visited: the tables start as they are declared."""


@rk.kernel(over=Seeds)
def pick_seeds(
    i: int, chains: SeedChains, hits: Hits, chamber: Chamber, followed: Followed, cuts: SeedCuts, due: rk.Out[DueSeeds]
) -> None:
    """List the seeds of this round. A list without gaps keeps all of a GPU's threads busy in the next kernel."""
    hit = chains.seeds.hit[i]
    is_followed = followed.tracklets.n_hits[i] >= 0
    if is_followed or row_of(hit, hits, chamber) % cuts.row_step != 0:
        return
    length = 0
    visited = 0
    while hit >= 0:
        length += 1
        visited += followed.visits.visited[hit]
        hit = chains.links.up[hit]
    if length >= cuts.min_chain and float(visited) <= cuts.max_visited * float(length):
        due.seed[rk.append(due)] = i
