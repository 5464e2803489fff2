"""The settings of track following."""

from reco import kernels as rk
from reco.silicon.windows import WindowCuts


class FollowingCuts(WindowCuts):
    min_hit_score = rk.setting(-1.0, "The least that a hit must earn.", limits=(-1e3, 1e3))
    min_overlap_score = rk.setting(1.0, "The same for a further hit in the same layer.", limits=(-1e3, 1e3))
    overlap_weight = rk.setting(0.5, "How much of such a hit's score is added to the candidate's.", limits=(0, 10))
    hole_cost = rk.setting(4.0, "The score that a track loses for each layer that it crosses without a hit.", limits=(0, 1e3))
    max_holes = rk.setting(2, "It ends after this many holes in a row.", limits=(1, 100))
    max_new_hits = rk.setting(32, "It also ends after this many new hits, in each direction.", limits=(0, 1000))
