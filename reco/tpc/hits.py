"""Turn each cluster's pad and time into a point in its sector's frame.

Only an electron's arrival is measured, not its start. So a hit's z is where it would lie if its collision had been at time 0.
The hits of later collisions seem to lie beyond the central electrode, on one long axis for each side.
"""

from numpy import float32, int16, uint8, uint16

from reco.engine.kernel import kernel
from reco.engine.steps import Processor
from reco.engine.table import Out, Table, column
from reco.parallel.maths import clamp, square
from reco.tpc.detector import SHAPING_DELAY, Chamber, PadRows, side_of
from reco.tpc.packing import EDGE, POSITION_STEPS, SINGLE, SPLIT_IN_PAD, SPLIT_IN_TIME, TIME_BITS, TIME_MASK, Clusters

TYPICAL_CHARGE = 100.0  # ADC, from a fast particle in 10 mm of gas
SINGLE_ERROR = 0.4  # mm, added if it has only one pad or one time bin


class Hits(Table, cleared=False):
    """Points in their sectors' frames, by sector and row. If there are clusters, hit i is cluster i."""

    pad_row = column(int16, "The sector times the rows in a sector, plus the row.")
    local_x = column(float32, "The position outwards.", "mm")
    local_y = column(float32, "The position along the row.", "mm")
    z = column(float32, "The position along the beam, if the collision was at time 0.", "mm")
    charge = column(uint16, "The cluster's charge, or 0 if it is unknown.", "ADC")
    flags = column(uint8, "The cluster's flags.")
    crowding = column(float32, "How densely hits lie around it in its row; 0 until the grid is made.", "1/mm²")


@kernel(over=Clusters)
def locate_clusters(i: int, clusters: Clusters, chamber: Chamber, pad_rows: PadRows, hits: Out[Hits]) -> None:
    """Unpack a cluster. Pads count the other way round on the far side, which is the mirror image of the near one."""
    pad_row = clusters.sector[i] * chamber.rows[0] + clusters.row[i]
    side, pad = side_of(pad_row, chamber), float(clusters.packed_pad[i]) / float(POSITION_STEPS)
    time = float(clusters.time_and_flags[i] & TIME_MASK) / float(POSITION_STEPS) * chamber.time_bin[0]
    hits.pad_row[i], hits.local_x[i] = pad_row, pad_rows.x[pad_row]
    hits.local_y[i] = side * (pad - 0.5 * float(pad_rows.pads[pad_row] - 1)) * pad_rows.pad_width[pad_row]
    hits.z[i] = side * (chamber.drift_length[0] - chamber.drift_velocity[0] * (time - SHAPING_DELAY))
    hits.crowding[i] = 0.0
    hits.charge[i], hits.flags[i] = clusters.q_tot[i], clusters.time_and_flags[i] >> TIME_BITS


def hit_errors(
    hit: int, true_z: float, sin: float, cos: float, cot: float, hits: Hits, chamber: Chamber, pad_rows: PadRows
) -> tuple[float, float, float]:
    """As a track sees them: the variance of D, its covariance with Z, and the variance of Z. sin and cos are in the sector.

    Few electrons make a cluster, so diffusion moves its centre in y and z, and uneven ionisation moves it in x.
    """
    pad_row, flags, drift = hits.pad_row[hit], hits.flags[hit], max(chamber.drift_length[0] - abs(true_z), 0.0)
    charge = float(hits.charge[hit]) / TYPICAL_CHARGE if hits.charge[hit] else 1.0
    faintness = clamp(1.0 / charge, 0.9, 4.0) + clamp(0.3 * (charge - 2.0), 0.0, 1.0)  # a large one is often one collision's
    blur = square(chamber.error_floor[0]) + square(chamber.error_diffusion[0]) * drift * faintness
    blur += square(chamber.error_split[0]) * float(flags & (SPLIT_IN_PAD | SPLIT_IN_TIME) != 0) + square(SINGLE_ERROR) * float(
        flags & SINGLE != 0
    )
    blur += square(chamber.error_crowding[0]) * hits.crowding[hit]
    var_x = square(chamber.error_along_track[0] * pad_rows.height[pad_row]) * clamp(0.5 * charge, 0.9, 2.0)
    var_y = blur + square(chamber.error_edge[0]) * float(flags & EDGE != 0)
    along = var_x * square(cos) + var_y * square(sin)
    return var_y * square(cos) + var_x * square(sin), cot * sin * cos * (var_x - var_y), blur + square(cot) * along


HITS = Processor("hits", [locate_clusters], __doc__)
