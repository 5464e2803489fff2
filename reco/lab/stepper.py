"""The chain as a strip of processors and kernels, with the buttons that move along it."""

from __future__ import annotations

import ipywidgets as widgets

from reco.engine import places
from reco.engine.run import Run
from reco.lab import markup
from reco.lab.panel import Html, RunPanel, row
from reco.plot.style import place_colour
from reco.tracking.association import claim_hits
from reco.tracking.first_comer import claim_hits_first_comer

WORKING = "Working. A kernel's first launch in a place compiles it."


class Stepper(RunPanel):
    """Click a kernel to run to it or go back to it, and a processor's name to switch it between host and device."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.need_history()
        self.device = next((place.name for place in run.places if place.memory.name != "host"), None) or places.device()
        self.buttons = {
            "reset": self.button("Reset", lambda: run.go_to(0), "run.go_to(0)", "fast-backward"),
            "back": self.button("Back", run.back, "run.back()", "step-backward"),
            "step": self.button("Step", run.step, "run.step()", "step-forward"),
            "finish": self.button("Run all", run.finish, "run.finish()", "fast-forward", WORKING),
            "host": self.button("All on host", lambda: run.move("cpu"), 'run.move("cpu")'),
            "device": self.button("All on device", lambda: run.move(self.device), f'run.move("{self.device}")'),
        }
        self.buttons["step"].button_style = "primary"
        self.bug = widgets.Checkbox(description="Classic bug", indent=False, layout={"width": "auto", "margin": "2px 10px"})
        self.bug.tooltip = "A teaching rule for association: the longest track wins, and the first comer breaks ties"
        self.on_change(self.bug, self.plant_classic_bug)
        self.strip, self.status = Html(self._clicked), Html()
        self.children = row(*self.buttons.values(), self.bug), self.strip, self.status, self.message
        self.refresh()

    def switch(self, processor: str) -> None:
        """Move a processor to the other side. If it has run, it runs again there."""
        steps, position = self.run.chain.find(processor), self.run.position
        on_host = all(self.run.places[step.index].memory.name == "host" for step in steps)
        with self.run.quietly():
            self.run.move({processor: self.device if on_host else "cpu"})
            if steps[-1].index < position:
                self.run.go_to(steps[0].index).go_to(position)

    def plant_classic_bug(self, planted: bool = True) -> None:
        """Swap association's rule for the one that depends on thread order, or back."""
        self.run.switch(self.run.chain.replace("claim_hits", claim_hits_first_comer if planted else claim_hits))

    def _clicked(self, what: str, index: int) -> None:
        with self.showing_errors(WORKING if what == "processor" or index > self.run.position else ""):
            if what == "processor":
                self.switch(self.run.chain.processors[index].name)
            else:
                self.run.go_to(index + 1)

    def draw(self) -> None:
        run, groups = self.run, []
        placed = [*run.ran_on, *run.places[run.position :]]
        for index, processor in enumerate(run.chain.processors):
            cells = ""
            for step in (step for step in run.chain.steps if step.processor == processor.name):
                state = "done" * (step.index < run.position) + " cursor" * (step.index == run.position - 1)
                tip, colour = (
                    markup.text(f"{step.name} on {placed[step.index].name}: run to here"),
                    place_colour(placed[step.index].name),
                )
                cells += (
                    f'<button id="act-kernel-{step.index}" class="{state}" style="background:{colour}" title="{tip}"></button>'
                )
            label = markup.text(processor.name)
            name = f'<button id="act-processor-{index}" title="Switch between host and device">{label} ⇄</button>'
            groups.append(f'<div class="reco-processor">{name}<div class="reco-kernels">{cells}</div></div>')
        self.strip.value = f'<div class="reco-strip">{"".join(groups)}</div>'

        shown = {place.name: place.hardware for place in (places.place("cpu"), places.place(self.device), *placed)}
        key = " &nbsp; ".join(markup.place(name, f"{name}: {hardware}") for name, hardware in shown.items())
        where = f"next is {run.next.name}" if run.next else f"digest {run.digest()[:8]}"
        self.status.value = markup.paragraph(
            markup.Markup(f"<b>{run.position} of {len(placed)}</b>, {markup.text(where)} &nbsp; {key}")
        )
        self.buttons["back"].disabled = self.buttons["reset"].disabled = run.position == 0
        self.buttons["step"].disabled = self.buttons["finish"].disabled = run.done
        self.bug.value = claim_hits_first_comer in run.chain.kernels
        self.bug.disabled = not (self.bug.value or claim_hits in run.chain.kernels)
