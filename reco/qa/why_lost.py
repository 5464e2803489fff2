"""Which kernel, and which cut, lost a true particle. It follows the particle's own hits through the chain."""

from __future__ import annotations

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from reco.engine.cuts import Cut, Inquiry
from reco.engine.errors import RecoError
from reco.engine.run import Run
from reco.qa.matching import match
from reco.qa.why_assigned import contest_of
from reco.silicon import automaton, candidates, doublets, triplets
from reco.tracking import fit


class Verdict(NamedTuple):
    """`kernel` is None for a particle that was found."""

    kernel: str | None
    reason: str
    cut: str = ""
    value: float = np.nan
    threshold: float = np.nan
    unit: str = ""

    def __repr__(self) -> str:
        if self.kernel is None:
            return f"Found: {self.reason}."
        unit = f" {self.unit}" * bool(self.unit)
        cut = f" {self.cut}: the value is {self.value:.4g}{unit}, the threshold {self.threshold:.4g}{unit}." * bool(self.cut)
        return f"Lost in {self.kernel}: {self.reason}.{cut}"


class Detective:
    """Keep one to ask about many particles of the same finished run."""

    def __init__(self, run: Run) -> None:
        if not run.done:
            raise RecoError("Only a finished run knows which particles are lost: finish() it first.")
        self.run, self.matches = run, match(run)
        self.binned, self.doublets, self.triplets = (run.columns(name) for name in ("binned_hits", "doublets", "triplets"))
        self.row_of_hit = np.full(len(run.columns("hits")["x"]), -1)
        self.row_of_hit[self.binned["hit"]] = np.arange(len(self.binned["hit"]))
        self.at = functools.cache(lambda kernel: Inquiry(run, run.chain.find(kernel)[-1]))

    def why_lost(self, particle_id: int) -> Verdict:
        particles, labelled = self.matches.particles, self.matches.hits
        if particle_id not in particles.index:
            raise RecoError(f"The event has no particle {particle_id}.")
        if (track := particles.track[particle_id]) >= 0:
            return Verdict(None, f"it is track {track}")
        clusters = np.unique(labelled.cluster[labelled.particle_id == particle_id])
        rows = sorted(self.row_of_hit[clusters].tolist(), key=lambda row: self.binned["r"][row])
        in_turn = dict.fromkeys(self.binned["layer"][rows])
        layers = [[row for row in rows if self.binned["layer"][row] == layer] for layer in in_turn]
        if len(layers) < 3:
            return Verdict("count_triplets", "it left hits in too few pixel layers", "layers with a hit", len(layers), 3)
        if (candidate := self._matching_candidate(clusters)) is not None:
            return self._lost_as_candidate(candidate)
        return self._lost_in_search(layers)

    def _matching_candidate(self, clusters: np.ndarray) -> int | None:
        found, listed = self.run.columns("candidates"), self.run.columns("candidate_hits")["hit"]
        owners = np.searchsorted(found["first_hit"], np.flatnonzero(np.isin(listed, clusters)), "right") - 1
        rows, common = np.unique(owners, return_counts=True)
        rows = rows[2 * common > np.maximum(found["n_hits"][rows], len(clusters))]
        return int(rows[np.argmax(self.run.columns("qualities")["quality"][rows])]) if len(rows) else None

    def _lost_as_candidate(self, candidate: int) -> Verdict:
        fits, inquiry = self.run.columns("candidate_fits"), self.at("fit_candidates")
        if fits["chi2"][candidate] < 0:
            return Verdict("fit_candidates", f"the hits of its candidate {candidate} define no helix")
        if not inquiry.ask(fit.fits_well, fits["chi2"][candidate], int(fits["ndf"][candidate])):
            return Verdict("fit_candidates", f"its candidate {candidate} fits badly", *inquiry.deciding)
        step, lost, cut = contest_of(self.run, candidate)
        loss = f"lost {lost} hit(s) to better ones" if lost else "was too poor to bid"
        return Verdict(step, f"its candidate {candidate} {loss}", *(cut or ()))

    def _lost_in_search(self, layers: list[list[int]]) -> Verdict:
        """Of the ways through the layers, keep those that every step so far allows."""
        pairs = [(a, b) for a in layers[0] for b in layers[1]]
        if not (reached := [d for d in itertools.starmap(self._doublet, pairs) if d is not None]):
            return self._no_doublet(*pairs[0])
        starts: dict[int, int] = {}  # for each triplet reached, the one that its way starts with
        for layer in layers[2:]:
            ends = [(d, int(self.doublets["outer"][d]), c) for d in reached for c in layer]
            if not (joined := [(d, e) for d, b, c in ends if (e := self._doublet(b, c)) is not None]):
                return self._no_doublet(*ends[0][1:])
            if not (found := [t for t in itertools.starmap(self._triplet, joined) if t is not None]):
                return self._no_triplet(*joined[0])
            if starts:
                inquiry, links = self.at("evolve"), itertools.product(starts, found)
                links = [(s, t) for s, t in links if self.triplets["second"][s] == self.triplets["first"][t]]  # type: ignore[assignment]
                if not (starts := {t: starts[s] for s, t in links if inquiry.ask(automaton.may_follow, s, t)}):
                    return Verdict("evolve", f"its curvature jumps towards {self._named(layer[0])}", *inquiry.deciding)
            else:
                starts = {t: t for t in found}
            reached = [int(self.triplets["second"][t]) for t in starts]
        return self._lost_as_path(set(starts.values()), layers)

    def _lost_as_path(self, seeds: set[int], layers: list[list[int]]) -> Verdict:
        inquiry, own = self.at("nominate_paths"), set(itertools.chain(*layers))
        seed = max(seeds, key=lambda seed: inquiry.ask(candidates.path_score, seed))
        score = inquiry.ask(candidates.path_score, seed)
        path = [inquiry.ask(candidates.walk, seed, k)[0] for k in range(inquiry.ask(candidates.path_length, seed))]
        if len(path) < len(layers) or not own.issuperset(path):
            return Verdict("evolve", f"a path that {'ends early' if own.issuperset(path) else 'takes a wrong hit'} scores higher")
        if not inquiry.ask(candidates.is_promising, score):
            return Verdict("nominate_paths", "its path scores too low", *inquiry.deciding)
        if not self.run.columns("candidate_numbers")["count"][seed]:
            weakest = np.int32(self.run.columns("nominations")["best_bid"][path].min() >> 32)
            rival = float((weakest if weakest >= 0 else weakest ^ 0x7FFFFFFF).view(np.float32))
            return Verdict("choose_paths", "better paths hold all its hits", "the weakest rival's score", float(score), rival)
        missed = next(
            (row, hit) for hit, layer in zip(path, layers, strict=True) for row in layer if row != hit or layer is layers[-1]
        )
        return Verdict("collect_hits", f"it misses overlap hits, such as {self._named(missed[0])}, or takes wrong ones")

    def _named(self, row: int) -> str:
        return f"hit {self.binned['hit'][row]} (layer {self.binned['layer'][row]})"

    def _row_in(self, ranges: str, owner: int, values: np.ndarray, wanted: int) -> int | None:
        start, count = (int(self.run.columns(ranges)[name][owner]) for name in ("start", "count"))
        return next((start + int(k) for k in np.flatnonzero(values[start : start + count] == wanted)), None)

    def _doublet(self, inner: int, outer: int) -> int | None:
        return self._row_in("hit_doublets", inner, self.doublets["outer"], outer)

    def _triplet(self, first: int, second: int) -> int | None:
        return self._row_in("doublet_triplets", first, self.triplets["second"], second)

    def _no_doublet(self, inner: int, outer: int) -> Verdict:
        inquiry, pairs, layer = self.at("count_doublets"), self.run.columns("layer_pairs"), self.binned["layer"]
        reason = f"{self._named(inner)} and {self._named(outer)} make no doublet"
        for pair in np.flatnonzero((pairs["inner"] == layer[inner]) & (pairs["outer"] == layer[outer])):
            if inquiry.ask(doublets.is_doublet, inner, outer, int(pairs["skips"][pair])):
                return Verdict("count_doublets", f"{reason}, since the second lies outside the search window")
            return Verdict("count_doublets", reason, *inquiry.deciding)
        return Verdict("count_doublets", f"{reason}, since their layers are no pair")

    def _no_triplet(self, first: int, second: int) -> Verdict:
        inquiry = self.at("count_triplets")
        rows: Any = [int(self.doublets[end][d]) for end, d in (("inner", first), ("outer", first), ("outer", second))]
        strength, sharpness = inquiry.ask(triplets.outlook, first)
        if inquiry.ask(triplets.may_line_up, first, second, sharpness):
            inquiry.ask(triplets.is_triplet, inquiry.ask(triplets.measure_bend, *rows, strength))
        cut: Cut = inquiry.deciding
        return Verdict("count_triplets", f"{', '.join(map(self._named, rows))} make no triplet", *cut)


def why_lost(run: Run, particle_id: int) -> Verdict:
    """The kernel and the cut that lost a particle, with value and threshold. It needs `chain.start(event).finish()`."""
    return Detective(run).why_lost(particle_id)
