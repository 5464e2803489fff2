"""Find V0s: neutral particles that fly unseen from a collision, and decay into two tracks of opposite charge.

Tracks that miss the collisions are fitted again, as pions and as protons. Each positive one is then tried with each negative
one. A pair that meets is fitted to a common vertex three times: as a K-short, a lambda and an anti-lambda. It is a V0 if
one of those fits points back to a primary vertex, and has a mass near that particle's.

A track may belong to several V0s, but a pair makes only one: that with the lowest chi-square, and of equals the first.
"""

from collections.abc import Sequence

from reco import kernels as rk
from reco.tracking.v0s.daughters import DaughterRows
from reco.tracking.v0s.fit import fit_pairs
from reco.tracking.v0s.lists import LISTING
from reco.tracking.v0s.meetings import MEETING
from reco.tracking.v0s.pairs import PAIRING
from reco.tracking.v0s.selection import SELECTION


def v0_finder(choose_daughters: rk.Kernel, fitting: Sequence[rk.Kernel], **defaults: float) -> rk.Processor:
    """A family brings the kernels that read its own tracks and vertices. They write the daughters and the origins."""
    kernels = [choose_daughters, rk.Scan(DaughterRows), *fitting, *LISTING, *PAIRING, *MEETING, fit_pairs, *SELECTION]
    return rk.Processor("v0s", kernels, __doc__, defaults)
