"""Pair the rows of two tables one to one, by mutual best chi-square. It is association, with pairs for candidates.

Each row of the left table keeps a shortlist of its best partners in the right table: of equal chi-squares, the lower row.
Each entry becomes a candidate whose two "hits" are those two rows. A candidate that wins both is the best for each of them.
The others bid again while both rows are free.
"""

from collections.abc import Sequence

from numpy import float32, int32

from reco import kernels as rk
from reco.tracking.association import ACCEPTED, ROUNDS, Claims, Owners, Qualities, Standings, bidding
from reco.tracking.hits import CandidateHits, CandidateRoom, Candidates

SHORTLIST = 5
BOTH_OR_NOTHING = {"min_quality": -1e38, "min_layers": 2, "max_lost_share": 0.0}


class Shortlists(rk.Ranges):
    """Each left row's possible partners, the best first. After the scan, its start is their first row of the candidates."""

    partner = rk.column(int32, "A row of the right table, or -1.", shape=(SHORTLIST,), initial=-1)
    chi2 = rk.column(float32, "Of that pair.", shape=(SHORTLIST,), initial=3e38)


class RowsToPair(rk.Ranges, rows=1):
    """Counts the rows of both tables. In the contest, the left table's come first."""


class Choices(rk.Table, rows=Shortlists):
    """The partner of each row of the left table."""

    partner = rk.column(int32, "A row of the right table, or -1.", initial=-1)
    chi2 = rk.column(float32, "Of that pair.")


class PartnerOf(rk.Table):
    """The partner of each row of the right table."""

    left_row = rk.column(int32, "A row of the left table, or -1.", initial=-1)


def add_to_shortlist(i: int, partner: int, chi2: float, lists: rk.InOut[Shortlists]) -> None:
    """Insert a partner into row i's sorted shortlist. The worse entries move down, and the last drops out."""
    lists.count[i] = min(lists.count[i] + 1, SHORTLIST)
    for k in range(SHORTLIST):
        if chi2 < lists.chi2[i, k] or (chi2 == lists.chi2[i, k] and partner < lists.partner[i, k]):
            partner, lists.partner[i, k] = lists.partner[i, k], partner
            chi2, lists.chi2[i, k] = lists.chi2[i, k], chi2


@rk.kernel(over=RowsToPair)
def count_rows_to_pair(
    i: int, lists: Shortlists, partner_of: rk.Out[PartnerOf], to_pair: rk.Out[RowsToPair], room: rk.Out[CandidateRoom]
) -> None:
    """Count the rows of both tables, and set aside two "hits" for each entry of the shortlists."""
    to_pair.count[0] = len(lists) + len(partner_of)
    last = len(lists) - 1
    n_pairs = lists.start[last] + lists.count[last] if last >= 0 else 0
    room.count[0] = 2 * n_pairs


@rk.kernel(over=Shortlists)
def list_pairs(
    i: int, lists: Shortlists, pairs: rk.Out[Candidates], listed: rk.Out[CandidateHits], qualities: rk.Out[Qualities]
) -> None:
    """Make a candidate of each entry. The lower its chi-square, the higher it bids."""
    for k in range(lists.count[i]):
        pair = lists.start[i] + k
        first = 2 * pair
        pairs.first_hit[pair] = first
        pairs.n_hits[pair] = 2
        pairs.q_over_pt[pair] = 0.0
        pairs.score[pair] = -lists.chi2[i, k]
        qualities.quality[pair] = -lists.chi2[i, k]
        listed.hit[first] = i
        listed.layer[first] = 0
        listed.hit[first + 1] = len(lists) + lists.partner[i, k]
        listed.layer[first + 1] = 1


@rk.kernel(over=Shortlists)
def pair_up(i: int, lists: Shortlists, standings: Standings, choices: rk.Out[Choices], partner_of: rk.InOut[PartnerOf]) -> None:
    """Note the pair that won, on both sides."""
    for k in range(lists.count[i]):
        if standings.status[lists.start[i] + k] == ACCEPTED:
            partner = lists.partner[i, k]
            choices.partner[i] = partner
            choices.chi2[i] = lists.chi2[i, k]
            partner_of.left_row[partner] = i


def paired(
    name: str, search: Sequence[rk.Kernel], right: type[rk.Table], then: Sequence[rk.Kernel], description: str, **defaults: float
) -> rk.Processor:
    """A `search` that writes the shortlists of rows of `right`, the contest, and what is `then` done with the choices."""
    sizing = [rk.Scan(Shortlists), count_rows_to_pair, rk.Scan(RowsToPair), rk.Scan(CandidateRoom)]
    rows: dict[type[rk.Table], rk.RowRule] = {
        PartnerOf: right,
        Candidates: rk.Total(Shortlists),
        CandidateRoom: 1,
        Owners: rk.Total(RowsToPair),
        Claims: rk.Total(RowsToPair),
    }
    kernels = [*search, *sizing, list_pairs, *bidding(ROUNDS), pair_up, *then]
    return rk.Processor(name, kernels, f"{description}\n{__doc__}", BOTH_OR_NOTHING | defaults, rows=rows)
