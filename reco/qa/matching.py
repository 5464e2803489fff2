"""Match tracks to true particles by double majority, as the TrackML challenge does."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from reco.engine.errors import RecoError
from reco.engine.run import Run
from reco.silicon.event import SiliconEvent
from reco.tracking.hits import Hits

FEWEST_HITS = 3
MAX_ETA = 4.0
STIFF_PT, SOFT_PT = 0.9, 0.2  # GeV


class Matches(NamedTuple):
    particles: pd.DataFrame  # truth's columns by particle_id, with pt, eta, phi, pixel hits, and its track or -1
    hits: pd.DataFrame  # the labelled pixel hits: hit_id, particle_id, cluster, and track or -1
    tracks: pd.DataFrame  # by track: its labelled hits, and its particle_id or 0

    def efficiency(self, min_pt: float = STIFF_PT) -> float:
        counted = self.particles.query(f"pt > {float(min_pt)} and abs(eta) < {MAX_ETA} and hits >= {FEWEST_HITS}")
        return float((counted.track >= 0).mean())

    def summary(self) -> dict[str, float]:
        tracks = self.tracks[self.tracks.hits >= FEWEST_HITS]
        fake_rate = float((tracks.particle_id == 0).mean()) if len(tracks) else 0.0
        return {"efficiency": self.efficiency(), "efficiency_soft": self.efficiency(SOFT_PT), "fake_rate": fake_rate}


def labelled_hits(run: Run) -> pd.DataFrame:
    """The pixel hits that truth labels: hit_id, particle_id and cluster."""
    event = run.event
    if not isinstance(event, SiliconEvent) or event.truth is None:
        raise RecoError("This event has no truth: it needs -particles and -truth files beside its cells.")
    hits = pd.DataFrame({"hit_id": event.hit_ids, "cluster": event.hit_clusters(run)})
    hits = hits[np.append(run.columns(Hits)["layer"], -1)[hits.cluster] >= 0]
    return hits.merge(pd.DataFrame({name: event.truth.hits[name] for name in ("hit_id", "particle_id")}))


def match(run: Run) -> Matches:
    """A track matches a particle if their common hits are more than half of each. Only pixel hits count."""
    hits = labelled_hits(run)
    hits["track"] = run.columns("assignments")["track"][hits.cluster]
    particles = pd.DataFrame(run.event.truth.particles).set_index("particle_id")  # type: ignore[attr-defined]
    particles["pt"], particles["phi"] = np.hypot(particles.px, particles.py), np.arctan2(particles.py, particles.px)
    particles["eta"] = np.arcsinh(particles.pz / particles.pt)
    particles["hits"] = hits.groupby("particle_id").size().reindex(particles.index, fill_value=0)

    used = hits[hits.track >= 0]
    tracks = used.groupby("track").size().to_frame("hits")
    common = used[used.particle_id.isin(particles.index)].groupby(["track", "particle_id"]).size().reset_index(name="hits")
    of_track, of_particle = tracks.hits[common.track].to_numpy(), particles.hits[common.particle_id].to_numpy()
    matched = common[(2 * common.hits > np.maximum(of_track, of_particle)) & (of_track >= FEWEST_HITS)]
    particles["track"] = matched.set_index("particle_id").track.reindex(particles.index, fill_value=-1)
    tracks["particle_id"] = matched.set_index("track").particle_id.reindex(tracks.index, fill_value=0)
    return Matches(particles, hits, tracks)
