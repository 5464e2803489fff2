"""Where a TPC's chain lost a particle, and who bid for a cluster."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from reco.engine.errors import RecoError
from reco.engine.run import Run
from reco.qa.explanations import Contest, LossCause
from reco.tpc.selection import SelectionRules, fewest_hits
from reco.tpc.truth.matching import LEAST_PURITY, match_tpc
from reco.tracking.association import NO_BID


class TpcLossAnalysis:
    """It looks for the last table that still has the particle."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.matches = match_tpc(run)

    def _cut(self, kernel: str, reason: str, name: str, value: float) -> LossCause:
        setting = self.run.chain.settings[name]
        return LossCause(kernel, reason, name, float(value), setting.value, setting.declared.unit)

    def why_lost(self, particle: int) -> LossCause:
        particles = self.matches.particles
        tracks = self.matches.tracks
        if particle not in particles.index:
            raise RecoError(f"The event has no particle {particle}.")
        if (track := particles.track[particle]) >= 0:
            return LossCause(None, f"it is track {track}")
        if len(impure := tracks[tracks.particle == particle]):
            reason = f"track {impure.hits.idxmax()} is mostly its own, but took too many clusters of others"
            return LossCause("follow_seeds", reason, "purity", impure.purity[impure.hits.idxmax()], LEAST_PURITY)
        own = np.append((self.matches.labels == particle).any(axis=1), False)  # the last stands for hit -1
        if own.sum() < self.run.chain.settings[cut := _length_cut(1 / particles.pt[particle])].value:
            return self._cut("sum_clusters", "it left too few clusters for a track", cut, own.sum())
        tracklets = self.run.columns("tracklets")
        common = own[tracklets["hit"]].sum(axis=1)
        if len(mostly := np.flatnonzero((common > 0) & (2 * common > tracklets["n_hits"]))):
            return self._lost_as_tracklet(int(mostly[common[mostly].argmax()]), own)
        return self._lost_as_seed(own, cut, int(common.max(initial=0)))

    def _lost_as_tracklet(self, tracklet: int, own: np.ndarray) -> LossCause:
        tracklets = self.run.columns("tracklets")
        bid = self.run.columns("bids")["bid"][tracklet]
        hits = tracklets["hit"][tracklet]
        cut = _length_cut(tracklets["q_over_pt"][tracklet])
        if bid == NO_BID:
            return self._cut("claim_hits", f"its best tracklet, {tracklet}, is too short to bid", cut, (hits >= 0).sum())
        if not self.run.columns("pieces")["count"][tracklet]:
            won = _first_claims(self.run)[hits[hits >= 0]] == bid
            longest = max(map(len, "".join("-x"[int(w)] for w in won).split("-")))
            return self._cut("select_hits", f"better tracklets outbid its tracklet {tracklet}, and cut it up", cut, longest)
        holders = self.run.columns("assignments")["track"][own[:-1]]
        fits = self.run.columns("segment_fits")
        mine = self.run.columns("segments")["tracklet"] == tracklet
        if not fits["n_hits"][mine].any():
            reason = f"what its tracklet {tracklet} kept might be chance"
            return self._cut("fit_segments", reason, "segments.min_evidence", fits["evidence"][mine].max())
        if (holders < 0).all():
            return LossCause("fit_inwards", "the fit dropped all its clusters as outliers")
        taker = np.bincount(holders[holders >= 0]).argmax()
        legs = self.run["tracks"].legs[taker]
        return LossCause("join_legs" if legs[-1] else "join_segments", f"its clusters are only a lesser part of track {taker}")

    def _lost_as_seed(self, own: np.ndarray, length_cut: str, most_common: int) -> LossCause:
        seeds = np.flatnonzero(own[self.run.columns("seeds")["hit"]])
        if (self.run.columns("tracklets")["n_hits"][seeds] >= 0).any():
            return self._cut("follow_seeds", "the tracklets from its seeds strayed, or found nothing", length_cut, most_common)
        up = self.run.columns("links")["up"]
        hit = np.flatnonzero(own)
        if len(seeds):
            chain = [self.run.columns("seeds")["hit"][seeds[0]]]
            while up[chain[-1]] >= 0:
                chain.append(up[chain[-1]])
            visited = self.run.columns("visits")["visited"][chain].mean()
            return self._cut("pick_seeds", "other tracklets had passed through its seed", "following_short.max_visited", visited)
        longest = 0
        while len(hit):
            longest += 1
            hit = up[hit][own[up[hit]]]
        return self._cut("find_start_hits", "none of its chains of links is long enough", "linking.min_chain", longest)


def _length_cut(q_over_pt: float) -> str:
    """The name of the setting that applies. The kernel's own helper chooses, from names in place of values."""
    names: Any = SimpleNamespace(**{name: f"association.{name}" for name in SelectionRules.table_columns})
    return str(fewest_hits(q_over_pt, names))


def _first_claims(run: Run) -> np.ndarray:
    """The tracklets' bids. The tracks bid again at the end."""
    run.version("bids")  # it says so, if the run has kept only the products
    return run.as_of(run.chain.find("select_hits")[0].index).columns("claims")["best_bid"]


def tpc_contest(run: Run, cluster: int) -> Contest:
    best = _first_claims(run)[cluster]
    tracklets = run.columns("tracklets")
    track = int(run.columns("assignments")["track"][cluster])
    rows, places = np.nonzero(tracklets["hit"] == cluster)
    bid = run.columns("bids")["bid"][rows]
    kept = run.columns("pieces")["piece"][rows, places] > 0
    outcomes = [bid == NO_BID, (bid == best) & kept, bid == best, kept]
    outcome = np.select(outcomes, ["too short to bid", "won it", "won it, in too short a piece", "borrowed it"], "outbid")
    columns = {"hits": tracklets["n_hits"][rows], "quality": tracklets["quality"][rows], "outcome": outcome}
    bids = pd.DataFrame(columns, pd.Index(rows, name="tracklet")).sort_values("quality", ascending=False, kind="stable")
    if best == NO_BID:
        return Contest(cluster, track, "no tracklet bid for it", bids)
    winner = rows[bid == best][0]
    rivals = rows[(bid != best) & (bid != NO_BID)]
    if not len(rivals):
        rule = "as the only bidder"
    elif "arrivals" in run:
        rule = "by the teaching rule: the longest, and of equals the first to come"
    else:
        rule = (
            "in a tie, by its lower row"
            if tracklets["quality"][winner] in tracklets["quality"][rivals]
            else "by its higher quality"
        )
    fate = f"it is on track {track}" if track >= 0 else "but it is on no track: its piece was too short, or the fit dropped it"
    return Contest(cluster, track, f"tracklet {winner} won it {rule}; {fate}", bids)
