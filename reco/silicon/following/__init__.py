"""Follow each candidate through the further layers with the Kalman filter, and add the hits that it meets.

In each layer the track takes the hit that earns the highest score, and then those on overlapping modules. Of two equal
scores the hit in the lower row is taken. The search does not branch: a track that takes wrong hits loses in association,
and its particle may be found in the next pass, among fewer hits.
"""

from reco import kernels as rk
from reco.silicon.following.extension import follow_inwards, follow_outwards
from reco.silicon.following.selection import SELECTION

FOLLOWING = rk.Processor("following", [*SELECTION, follow_outwards, follow_inwards], __doc__)
