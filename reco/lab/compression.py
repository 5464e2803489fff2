"""What compressing a TPC's clusters gains, trick by trick, and the decoder's timeline."""

from __future__ import annotations

import ipywidgets as widgets

from reco.engine.run import Run
from reco.lab import markup
from reco.lab.panel import RunPanel
from reco.plot.display import display_of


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
        pictures = display_of(self.run).compression_pictures(self.run)
        self.content.value = "".join(markup.heading(title) + picture.svg() for title, picture in pictures.items())
