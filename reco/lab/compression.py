"""What compressing a TPC's clusters gains, trick by trick, and the decoder's timeline."""

from __future__ import annotations

import ipywidgets as widgets

from reco import plot, tpc
from reco.engine import places
from reco.engine.run import Run
from reco.lab import markup
from reco.lab.panel import RunPanel


class Compression(RunPanel):
    def __init__(self, run: Run, *, active: bool = True) -> None:
        super().__init__(run, active)
        self.content = widgets.HTML()
        self.children = self.message, self.content
        self.refresh()

    def draw(self) -> None:
        if not self.run.done:
            self.content.value = markup.paragraph("Run all first: the encoder needs the tracks.", "muted")
            return
        self.content.value = markup.paragraph("Compressing. The first time, its kernels compile.", "muted")
        run = self.run.part("tpc") if "tpc_clusters" in self.run else self.run
        decoded = tpc.decompress(tpc.compress(run), places.device())
        self.content.value = (
            markup.heading("Bits for each cluster, as one trick is added to another")
            + plot.bits(run, (5.2, 2.8)).svg()
            + markup.heading("The decoder's lanes")
            + plot.lanes(decoded, (5.2, 2)).svg()
        )
