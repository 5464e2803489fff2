"""Why a particle has no track through both the ITS and the TPC: one of them lost it, or their match did."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from reco.barrel import matching
from reco.barrel.truth.matching import its_particles, match_barrel
from reco.debug.cuts import Inquiry
from reco.engine.errors import RecoError
from reco.engine.run import Run
from reco.engine.state import NO_HISTORY
from reco.qa.collisions import COLLISION_BIT
from reco.qa.explanations import LossCause
from reco.silicon.truth.why_lost import SiliconLossAnalysis
from reco.tpc.truth.why import TpcLossAnalysis


def _in_scope(scope: str, cause: LossCause) -> LossCause:
    is_setting = "." in cause.cut and " " not in cause.cut
    cut = f"{scope}_{cause.cut}" if is_setting else cause.cut
    return cause._replace(kernel=f"{scope}_{cause.kernel}", cut=cut, others=())


class BarrelLossAnalysis:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.matches = match_barrel(run)
        self._part: Any = functools.cache(lambda name: {"its": SiliconLossAnalysis, "tpc": TpcLossAnalysis}[name](run.part(name)))

    def why_lost(self, particle: int) -> LossCause:
        particles = self.matches.particles
        event = self.run.event
        if particle not in particles.index:
            raise RecoError(f"The event has no particle {particle}.")
        if particles.its_tpc[particle]:
            return LossCause(None, f"it is track {particles.track[particle]}")
        if not self.run.keeps_history:
            raise RecoError(NO_HISTORY)
        for name, crossed in (("tpc", "hits"), ("its", "its_modules")):
            if not (particles[crossed][particle] and getattr(event, name).truth):
                return LossCause("match_shortlist_exits", f"it left nothing in the {name.upper()}")
        if (cause := self._part("tpc").why_lost(particle)).kernel:
            return _in_scope("tpc", cause)
        if not len(own := np.flatnonzero(its_particles(self.run) == particle)):
            its_id = int(particles.collision[particle] + 1) << COLLISION_BIT | particle + 1
            return _in_scope("its", self._part("its").why_lost(its_id))
        return self._lost_in_matching(int(self._part("tpc").matches.particles.track[particle]), int(own[0]))

    def _lost_in_matching(self, tpc: int, its: int) -> LossCause:
        step = self.run.chain.find("match_shortlist_exits")[0]
        inquiry = Inquiry(self.run, step)
        pair = f"TPC track {tpc} and ITS track {its}"
        if not (inquiry.tables.exits.tpc.ok[tpc] and inquiry.tables.exits.its.ok[its]):
            return LossCause(step.name, f"its {pair} do not both reach the cylinder where they are compared")
        found: Any = inquiry.ask(matching.compare, tpc, its)
        if found.chi2 > (cut := self.run.chain.settings[name := f"{step.processor}.max_chi2"].value):
            return LossCause(step.name, f"its {pair} differ too much", name, float(found.chi2), cut)
        if its not in self.run.columns("match_shortlists")["partner"][tpc]:
            return LossCause(step.name, f"its {pair} agree, but not in time, or others agree better")
        return LossCause("match_claim_hits", f"one of its {pair} went to another partner, with a lower chi-square")
