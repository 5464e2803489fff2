"""Choose which seeds to follow next.

A track leaves many chains: one in the even rows and one in the odd, and more wherever a link failed. Following them all
would find it some ten times over. So seeds are followed in rounds, the long ones first, and a seed is skipped if earlier
tracklets have already passed through its hits.
"""

from numpy import float32, int8, int32

from reco.engine.kernel import kernel
from reco.engine.primitives import append
from reco.engine.table import Appended, Out, Settings, Table, column, setting
from reco.tpc.detector import MOST_ROWS, Chamber
from reco.tpc.hits import Hits
from reco.tpc.links import Links, Seeds


class SeedCuts(Settings):
    min_chain = setting(0, "A seed with a shorter chain waits for a later round.", limits=(0, MOST_ROWS))
    row_step = setting(1, "With 2, so does one in the odd rows.", limits=(1, 2))
    max_visited = setting(0.7, "A seed is skipped if tracklets hold a larger share of its chain.", limits=(0, 1))


class Tracklets(Table, rows=Seeds):
    """What became of each seed. Several tracklets may be the same track."""

    n_hits = column(int32, "How many hits it has, or -1 if it was not followed.", initial=-1)
    quality = column(float32, "The higher, the better.")
    q_over_pt = column(float32, "A first estimate.", "1/GeV")
    hit = column(int32, "Its hit in each row, or -1.", shape=(MOST_ROWS,), initial=-1)


class Visits(Table, rows=Hits):
    """The hits that tracklets have found so far."""

    visited = column(int8, "1 if a tracklet holds it.")


class DueSeeds(Table, rows=Appended):
    """The seeds that this round follows."""

    seed = column(int32, "A row of the seeds.")


@kernel(over=Seeds)
def open_tracklets(i: int, tracklets: Out[Tracklets], visits: Out[Visits]) -> None:
    """No seed is followed yet, and no hit visited: the tables start as they are declared."""


@kernel(over=Seeds)
def pick_seeds(
    i: int,
    seeds: Seeds,
    links: Links,
    hits: Hits,
    chamber: Chamber,
    tracklets: Tracklets,
    visits: Visits,
    cuts: SeedCuts,
    due: Out[DueSeeds],
) -> None:
    """A list without gaps keeps all of a GPU's threads busy in the next kernel."""
    hit, length, visited = seeds.hit[i], 0, 0
    if tracklets.n_hits[i] >= 0 or hits.pad_row[hit] % chamber.rows[0] % cuts.row_step:
        return
    while hit >= 0:
        length, visited, hit = length + 1, visited + visits.visited[hit], links.up[hit]
    if length >= cuts.min_chain and float(visited) <= cuts.max_visited * float(length):
        due.seed[append(due)] = i
