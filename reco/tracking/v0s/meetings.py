"""Keep the pairs whose helices meet, and there look like a V0. Where they meet is the seed for the vertex fit."""

from numpy import float32, int32, int64

from reco import kernels as rk
from reco.tracking.kalman import D, Z, dot
from reco.tracking.physics import K0S, K0S_MASS, LAMBDA, LAMBDA_MASS
from reco.tracking.propagation import Helix
from reco.tracking.v0s.daughters import AS_PION, AS_PROTON, DAUGHTER_MASSES, Daughters, Origins, TimedDaughters, daughter_helix
from reco.tracking.v0s.lists import ListCuts, ListedDaughters
from reco.tracking.v0s.pairs import PossiblePairs, TimeSearches
from reco.tracking.vertex_fit import LONGEST_STEP, Vector, arcs_to_crossings, distance_between, meeting, middle_of

# The hypotheses: the mother's code and mass, and what its positive and its negative daughter are.
MOTHERS = (K0S, LAMBDA, -LAMBDA)
MOTHER_MASSES = (K0S_MASS, LAMBDA_MASS, LAMBDA_MASS)
POSITIVE_AS = (AS_PION, AS_PROTON, AS_PION)
NEGATIVE_AS = (AS_PION, AS_PION, AS_PROTON)
ROW_BITS = 24  # of a daughter in a pair's key


class MassWindows(rk.Settings):
    k0s_window = rk.setting(0.06, "How far a K-short's mass may lie from the true one.", "GeV", limits=(1e-6, 1e4))
    lambda_window = rk.setting(0.025, "The same for a lambda.", "GeV", limits=(1e-6, 1e4))


class MeetingCuts(rk.Settings):
    max_gap = rk.setting(70.0, "How far the daughters may miss each other, however large their errors.", "mm", limits=(0, 1e4))
    min_advance = rk.setting(0.3, "How far ahead of the beam they must meet, in x and y.", "mm", limits=(-1e4, 1e4))
    max_setback = rk.setting(0.7, "By how much they may fall short of that.", "sigma", limits=(0, 1e9))


class Meetings(rk.Ranges, rows=PossiblePairs):
    """Counts 1 for each pair that meets."""

    seed = rk.column(float32, "The x, y and z where it does.", "mm", shape=(3,))


class DaughterPairs(rk.Table, rows=rk.Total(Meetings), cleared=False):
    """Daughters that meet. Two may meet at several times."""

    key = rk.column(int64, "Its time's first vertex, its positive and its negative daughter. The rows are in this order.")
    positive = rk.column(int32, "Its likelier row of the daughters.")
    negative = rk.column(int32, "The same.")
    t0 = rk.column(float32, "The time of the collision.", "ns")
    seed = rk.column(float32, "The x, y and z where they meet.", "mm", shape=(3,))


class Search(rk.Group):
    pairs: PossiblePairs
    listed: ListedDaughters
    timed: TimedDaughters
    origins: Origins
    searches: TimeSearches


class SearchCuts(rk.Group):
    lists: ListCuts
    meetings: MeetingCuts
    windows: MassWindows


def key_of(time: int, positive: int, negative: int) -> int:
    return (time << ROW_BITS | positive) << ROW_BITS | negative


def mass_of(positive: Vector, negative: Vector, hypothesis: int) -> float:
    """From the daughters' momenta."""
    positive_mass2 = rk.square(DAUGHTER_MASSES[POSITIVE_AS[hypothesis]])
    negative_mass2 = rk.square(DAUGHTER_MASSES[NEGATIVE_AS[hypothesis]])
    energies = rk.sqrt((positive_mass2 + dot(positive, positive)) * (negative_mass2 + dot(negative, negative)))
    return rk.sqrt(positive_mass2 + negative_mass2 + 2.0 * (energies - dot(positive, negative)))


def mass_offset(mass: float, hypothesis: int, windows: MassWindows) -> float:
    """From the true mass, in windows."""
    return abs(mass - MOTHER_MASSES[hypothesis]) / (windows.k0s_window if MOTHERS[hypothesis] == K0S else windows.lambda_window)


def error_at(radius: float, daughter: int, daughters: Daughters) -> float:
    """Of a daughter's position. It grows from its first hit to the beam."""
    first_radius = rk.hypot(daughters.helix[daughter, 0], daughters.helix[daughter, 1])
    on_first_hit = rk.sqrt(daughters.covariance[daughter, D, D] + daughters.covariance[daughter, Z, Z])
    return on_first_hit + daughters.impact_error[daughter] * abs(1.0 - radius / first_radius)


def is_plausible(i: int, one: Helix, other: Helix, error: float, search: Search, cuts: SearchCuts) -> bool:
    """Whether two daughters that meet have about a V0's mass, and come from the collisions together."""
    pairs, listed, timed, origins, searches = search
    a, b = pairs.positive[i], pairs.negative[i]
    positive = listed.pt[a] * one.cos, listed.pt[a] * one.sin, listed.pt[a] * one.cot
    negative = listed.pt[b] * other.cos, listed.pt[b] * other.sin, listed.pt[b] * other.cot
    has_mass = False
    for hypothesis in range(len(MOTHERS)):
        has_mass |= mass_offset(mass_of(positive, negative, hypothesis), hypothesis, cuts.windows) < 1.0

    x, y, z = middle_of(one, other)
    time = listed.time[a]
    px, py, pz = positive[0] + negative[0], positive[1] + negative[1], positive[2] + negative[2]
    pt = rk.hypot(px, py)
    advance = ((x - origins.position[time, 0]) * px + (y - origins.position[time, 1]) * py) / pt
    lies_ahead = advance >= cuts.meetings.min_advance - cuts.meetings.max_setback * error

    z0 = z - advance * pz / pt
    z_miss = z0 - rk.clamp(z0, searches.z_range[time, 0], searches.z_range[time, 1])
    z_errors = timed.daughters.z_error
    z_error = rk.hypot(listed.pt[a] * z_errors[listed.daughter[a]], listed.pt[b] * z_errors[listed.daughter[b]]) / pt + error
    return has_mass and lies_ahead and abs(z_miss) <= cuts.lists.max_distance * z_error


@rk.kernel(over=PossiblePairs)
def find_meetings(i: int, search: Search, cuts: SearchCuts, meetings: rk.Out[Meetings]) -> None:
    """Two circles cross twice. If both crossings pass, that where the daughters lie closer counts: of equals, the nearer."""
    pairs, listed, timed, origins, _ = search
    daughters = timed.daughters
    positive, negative = listed.daughter[pairs.positive[i]], listed.daughter[pairs.negative[i]]
    t0 = origins.t0[listed.time[pairs.positive[i]]]
    one, other = daughter_helix(t0, positive, timed), daughter_helix(t0, negative, timed)
    leeway = rk.hypot(daughters.impact_error[positive], daughters.impact_error[negative])
    reach = min(listed.reach[pairs.positive[i]], listed.reach[pairs.negative[i]]) + leeway
    least = cuts.meetings.max_gap
    arcs = arcs_to_crossings(one, other)
    for crossing in range(1 if arcs[0] == arcs[1] else 2):
        if not arcs[crossing] <= cuts.lists.max_overshoot + leeway + LONGEST_STEP:
            continue
        a, b = meeting(arcs[crossing], one, other)
        x, y, z = middle_of(a, b)
        radius = rk.hypot(x, y)
        distance = distance_between(a, b)
        error = rk.hypot(error_at(radius, positive, daughters), error_at(radius, negative, daughters))
        do_meet = radius <= reach and distance < least and distance <= cuts.lists.max_distance * error
        if do_meet and is_plausible(i, a, b, error, search, cuts):
            meetings.count[i] = 1
            meetings.seed[i, 0], meetings.seed[i, 1], meetings.seed[i, 2] = x, y, z
            least = distance


@rk.kernel(over=PossiblePairs)
def list_meetings(
    i: int, possible: PossiblePairs, meetings: Meetings, listed: ListedDaughters, origins: Origins, pairs: rk.Out[DaughterPairs]
) -> None:
    """List the pairs that meet."""
    if not meetings.count[i]:
        return
    row = meetings.start[i]
    time = listed.time[possible.positive[i]]
    pairs.positive[row] = listed.daughter[possible.positive[i]]
    pairs.negative[row] = listed.daughter[possible.negative[i]]
    pairs.key[row] = key_of(time, pairs.positive[row], pairs.negative[row])
    pairs.t0[row] = origins.t0[time]
    for axis in range(3):
        pairs.seed[row, axis] = meetings.seed[i, axis]


MEETING = [find_meetings, rk.Scan(Meetings), list_meetings]
