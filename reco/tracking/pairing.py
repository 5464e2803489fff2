"""Pair the rows of two tables one to one, by mutual best chi-square. It is association, with pairs for candidates.

Each seeker keeps a shortlist of its best partners: of equal chi-squares, the lower row. Each entry becomes a candidate whose
two "hits" are the seeker and that partner. One that wins both is the best for each of them. The others bid again while both
are free.
"""

from collections.abc import Sequence

from numpy import float32, int32

from reco.engine.kernel import Kernel, Scan, kernel
from reco.engine.steps import Processor
from reco.engine.table import InOut, Out, Ranges, RowRule, Table, Total, column
from reco.tracking.association import ACCEPTED, ROUNDS, Claims, Owners, Qualities, Standings, bidding
from reco.tracking.hits import CandidateHits, CandidateRoom, Candidates

SHORTLIST = 5
BOTH_OR_NOTHING = {"min_quality": -1e38, "min_layers": 2, "max_lost_share": 0.0}


class Shortlists(Ranges):
    """Each seeker's possible partners, the best first. After the scan, its start is their first row of the candidates."""

    partner = column(int32, "A row of the sought table, or -1.", shape=(SHORTLIST,), initial=-1)
    chi2 = column(float32, "Of that pair.", shape=(SHORTLIST,), initial=3e38)


class RowsToPair(Ranges, rows=1):
    """Counts all that take part: first the seekers, and then the sought."""


class Choices(Table, rows=Shortlists):
    """Whom each seeker got."""

    partner = column(int32, "A row of the sought table, or -1.", initial=-1)
    chi2 = column(float32, "Of that pair.")


class PartnerOf(Table):
    """Who got each row of the sought table."""

    seeker = column(int32, "A row of the seekers, or -1.", initial=-1)


def consider(i: int, partner: int, chi2: float, lists: InOut[Shortlists]) -> None:
    """Insert it in order. Each that it displaces moves on down, and the last drops out."""
    lists.count[i] = min(lists.count[i] + 1, SHORTLIST)
    for k in range(SHORTLIST):
        if chi2 < lists.chi2[i, k] or (chi2 == lists.chi2[i, k] and partner < lists.partner[i, k]):
            partner, lists.partner[i, k] = lists.partner[i, k], partner
            chi2, lists.chi2[i, k] = lists.chi2[i, k], chi2


@kernel(over=RowsToPair)
def count_rows_to_pair(
    i: int, lists: Shortlists, sought: Out[PartnerOf], parties: Out[RowsToPair], room: Out[CandidateRoom]
) -> None:
    """Size the contest."""
    last = len(lists) - 1
    parties.count[0], room.count[0] = len(lists) + len(sought), 2 * (lists.start[last] + lists.count[last]) if last >= 0 else 0


@kernel(over=Shortlists)
def list_pairs(i: int, lists: Shortlists, pairs: Out[Candidates], listed: Out[CandidateHits], qualities: Out[Qualities]) -> None:
    """Make a candidate of each entry. The lower its chi-square, the higher it bids."""
    for k in range(lists.count[i]):
        pair = lists.start[i] + k
        pairs.first_hit[pair], pairs.n_hits[pair], pairs.q_over_pt[pair] = 2 * pair, 2, 0.0
        pairs.score[pair] = qualities.quality[pair] = -lists.chi2[i, k]
        listed.hit[2 * pair], listed.hit[2 * pair + 1] = i, len(lists) + lists.partner[i, k]
        listed.layer[2 * pair], listed.layer[2 * pair + 1] = 0, 1


@kernel(over=Shortlists)
def pair_up(i: int, lists: Shortlists, standings: Standings, choices: Out[Choices], sought: InOut[PartnerOf]) -> None:
    """Note the pair that won, on both sides."""
    for k in range(lists.count[i]):
        if standings.status[lists.start[i] + k] == ACCEPTED:
            choices.partner[i], choices.chi2[i], sought.seeker[lists.partner[i, k]] = lists.partner[i, k], lists.chi2[i, k], i


def paired(
    name: str, search: Sequence[Kernel], sought: type[Table], then: Sequence[Kernel], description: str, **defaults: float
) -> Processor:
    """A search that writes the shortlists, the contest, and what is `then` done with the choices."""
    sizing = [Scan(Shortlists), count_rows_to_pair, Scan(RowsToPair), Scan(CandidateRoom)]
    rows: dict[type[Table], RowRule] = {PartnerOf: sought, Candidates: Total(Shortlists), CandidateRoom: 1}
    rows |= {Owners: Total(RowsToPair), Claims: Total(RowsToPair)}
    kernels = [*search, *sizing, list_pairs, *bidding(ROUNDS), pair_up, *then]
    return Processor(name, kernels, f"{description}\n{__doc__}", BOTH_OR_NOTHING | defaults, rows=rows)
