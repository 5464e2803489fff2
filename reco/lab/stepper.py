"""The chain as a strip of processors and kernels, with the buttons that move along it."""

from __future__ import annotations

import itertools

import ipywidgets as widgets

from reco.engine import places
from reco.engine.errors import RecoError
from reco.engine.places.base import Place
from reco.engine.run import Run
from reco.engine.steps import Step
from reco.lab import markup
from reco.lab.panel import RunPanel, row
from reco.lab.scripted import ClickableHtml
from reco.plot.display import display_of
from reco.plot.style import place_colour

WORKING = "Working. A kernel's first launch in a place compiles it."


class Stepper(RunPanel):
    """Click a kernel to run to it or go back to it, and a processor's name to switch it between host and device."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.need_history()
        self.device = next((place.name for place in run.places if place.memory.name != "host"), None) or places.device()
        self._classic_bug = display_of(run).classic_bug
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
        self.strip, self.status = ClickableHtml(self._clicked), widgets.HTML()
        self.children = row(*self.buttons.values(), self.bug), self.strip, self.status, self.message
        self.refresh()

    def switch(self, *processors: str) -> None:
        """Move processors to the other side. If they have run, they run again there."""
        steps, position = [step for name in processors for step in self.run.chain.find(name)], self.run.position
        on_host = all(self.run.places[step.index].memory.name == "host" for step in steps)
        with self.run.quietly():
            self.run.move(dict.fromkeys(processors, self.device if on_host else "cpu"))
            if steps[-1].index < position:
                self.run.go_to(steps[0].index).go_to(position)

    def plant_classic_bug(self, planted: bool = True) -> None:
        """Swap association's rule for the one that depends on thread order, or back."""
        if self._classic_bug is None:
            raise RecoError("This chain has no teaching rule for association.")
        step, rule, bug = self._classic_bug
        self.run.switch(self.run.chain.replace(step, bug if planted else rule))

    def _clicked(self, what: str, index: int) -> None:
        processors = self.run.chain.processors
        with self.showing_errors(WORKING if what != "kernel" or index > self.run.position else ""):
            if what == "kernel":
                self.run.go_to(index + 1)
            elif what == "stage":
                self.switch(*(processor.name for processor in processors if processor.stage == processors[index].stage))
            else:
                self.switch(processors[index].name)

    def _group(self, action: str, label: str, stops: list[tuple[str, Step]], placed: list[Place]) -> str:
        """A name that switches sides, above a cell for each step that one can run to."""
        cells = ""
        for name, step in stops:
            state = "done" * (step.index < self.run.position) + " cursor" * (step.index == self.run.position - 1)
            place = placed[step.index].name
            tip, style = markup.text(f"{name} on {place}: run to here"), f"background:{place_colour(place)}"
            cells += f'<button id="act-kernel-{step.index}" class="{state}" style="{style}" title="{tip}"></button>'
        name = f'<button id="act-{action}" title="Switch between host and device">{markup.text(label)} ⇄</button>'
        return f'<div class="reco-processor">{name}<div class="reco-kernels">{cells}</div></div>'

    @staticmethod
    def _short(name: str, stage: str) -> str:
        """Without the words that its stage's label has already."""
        return "_".join(itertools.dropwhile(stage.split().__contains__, name.split("_"))) or name

    def _strip(self, placed: list[Place]) -> str:
        """Only the pass nearest to the cursor shows its kernels. The others have a cell for each processor."""
        chain, boxes = self.run.chain, []
        steps = {p.name: [step for step in chain.steps if step.processor == p.name] for p in chain.processors}
        staged = [(abs(step.index - self.current.index), p.stage) for p in chain.processors for step in steps[p.name] if p.stage]
        for stage, members in itertools.groupby(enumerate(chain.processors), lambda member: member[1].stage):
            numbered = [(index, p.name) for index, p in members if steps[p.name]]
            if stage and stage != min(staged)[1]:
                ends = [(name, steps[name][-1]) for _, name in numbered]
                boxes.append(self._group(f"stage-{numbered[0][0]}", stage, ends, placed))
                continue
            for index, name in numbered:
                label = f"{stage}: " * bool(stage and index == numbered[0][0]) + self._short(name, stage)
                boxes.append(self._group(f"processor-{index}", label, [(step.name, step) for step in steps[name]], placed))
        return f'<div class="reco-strip">{"".join(boxes)}</div>'

    def draw(self) -> None:
        run = self.run
        placed = [*run.ran_on, *run.places[run.position :]]
        self.strip.value = self._strip(placed)
        shown = {place.name: place.hardware for place in (places.place("cpu"), places.place(self.device), *placed)}
        key = " &nbsp; ".join(markup.place(name, f"{name}: {hardware}") for name, hardware in shown.items())
        where = f"next is {run.next.name}" if run.next else f"digest {run.digest()[:8]}"
        self.status.value = markup.paragraph(
            markup.Markup(f"<b>{run.position} of {len(placed)}</b>, {markup.text(where)} &nbsp; {key}")
        )
        self.buttons["back"].disabled = self.buttons["reset"].disabled = run.position == 0
        self.buttons["step"].disabled = self.buttons["finish"].disabled = run.done
        classic = self._classic_bug
        self.bug.value = classic is not None and classic.bug in run.chain.kernels
        self.bug.disabled = not (self.bug.value or (classic is not None and classic.rule in run.chain.kernels))
