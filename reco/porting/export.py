"""Write a kernel or a chain as source code."""

from __future__ import annotations

import importlib.util
from pathlib import Path

from reco.engine.chain import Chain
from reco.engine.compile import gpu_compiler
from reco.engine.compile.c.declarations import comment
from reco.engine.compile.c.file import DIALECTS, OPTIONS, CFile, c_file
from reco.engine.definition import MATH_MODES
from reco.engine.errors import RecoError, unknown
from reco.engine.files import as_path, has_format, whole_file
from reco.engine.kernel import Kernel
from reco.engine.run import Run
from reco.engine.steps import Step
from reco.porting.driver import SOURCE_FILES, driver_files

HEADER_FILE = "header.h"


def export(
    what: Kernel | Chain | str,
    to: str,
    out: str | Path | None = None,
    *,
    run: Run | None = None,
    math: str | None = None,
    overwrite: bool = False,
) -> str:
    """A kernel or a chain as one self-contained source text, for `to` = "cuda", "hip" or "opencl".

    out: a folder to write it to, as a header and a source file.
    run: a run that has passed the kernel, which may then be given by its name. The folder also gets the kernel's inputs,
        its expected outputs, and a driver that launches it and compares them.
    math: by default the chain's or the run's, or else "exact".
    overwrite: replace files in the folder that differ from the new ones.
    """
    if to not in DIALECTS:
        raise unknown("language", to, DIALECTS)
    step = None if run is None else _step_of(what, run, out)
    what = step.kernel if step else what
    if not isinstance(what, Kernel | Chain):
        raise RecoError(f"export takes a kernel or a chain, or a kernel's name with run=, and not a {type(what).__name__}.")
    if isinstance(what, Kernel) and not what.compiled:
        raise RecoError(f"{what.name} is not compiled from Python, so it cannot be exported.")
    math = math or (what.math if isinstance(what, Chain) else run.chain.math if run else "exact")
    if math not in MATH_MODES:
        raise unknown("maths", math, MATH_MODES)
    if isinstance(what, Kernel):
        math = what.math_in(math)
    kernels = [what] if isinstance(what, Kernel) else [kernel for kernel in what.kernels if kernel.compiled]
    opaque = math == "exact" and (to == "opencl" or (to == "cuda" and _may_need_opaque(kernels)))
    file = c_file(kernels, math, to, annotated=True, opaque=opaque)
    notes = [f"Written by reco, in {math} maths. Compile it with: {' '.join(OPTIONS[to, math])}", ""]
    notes += _about_launches(what, file, math)
    introduction = "".join(f"{comment(line)}\n" for line in notes) + "\n"
    if out is not None:
        files = {
            HEADER_FILE: f"#pragma once\n{file.header}",
            SOURCE_FILES[to]: f'{introduction}#include "{HEADER_FILE}"\n\n{file.body}',
        }
        contents = {name: text.encode() for name, text in files.items()}
        if run and step:
            contents |= driver_files(run, step, file.entries[step.kernel], math)
        _write(as_path(out), contents, overwrite)
    return introduction + file.text


def _may_need_opaque(kernels: list[Kernel]) -> bool:
    """Whether NVIDIA's compiler would get a zero or a NaN wrong. Without that compiler at hand, it may."""
    if not importlib.util.find_spec("cupy") or gpu_compiler.is_amd() or any(map(gpu_compiler.has_float64, kernels)):
        return True
    return gpu_compiler.compiled(c_file(kernels, "exact", "cuda").text, "exact", "compute_80").needs_opaque


def _step_of(what: object, run: Run, out: object) -> Step:
    if not isinstance(run, Run) or not isinstance(what, Kernel | str) or out is None:
        raise RecoError("For a driver, give one kernel or its name, a folder as out=, and a run from chain.start as run=.")
    steps = run.chain.find(what) if isinstance(what, str) else [step for step in run.chain.steps if step.kernel is what]
    if len({step.kernel for step in steps}) != 1:
        raise RecoError(f"Name one kernel of the run's chain, such as {(steps or run.chain.steps)[0].name!r}.")
    if steps[0].index >= run.position or not run.keeps_history:
        raise RecoError(f"The run must have passed {steps[0].name}, and keep its inputs: use chain.start(event).until(...).")
    return steps[0]


def _about_launches(what: Kernel | Chain, file: CFile, math: str) -> list[str]:
    notes = [
        "Launch an entry function with a thread for each row, in blocks of any size. Its first argument is the number of rows.",
        "Each column is an array on the device, and so is each setting. A table that is appended to needs one spare row.",
    ]
    if isinstance(what, Kernel):
        return [*notes, f"{file.entries[what].name} runs {_launch(what)}."]
    notes += ["Fill each new table with its initial values first.", "", "The chain's steps, in their order:"]
    launches = [step for step in what.steps if not step.round or step.round.number == 1]
    for number, step in enumerate(launches, start=1):
        kernel = step.kernel
        if step.total:
            action = f"the exclusive prefix sum of {kernel.over.table_name}.count, into .start"
        elif not kernel.compiled:
            action = "not exported, since it works on whole arrays"
        else:
            new = [f"{one.version.name} ({_initial(one.version.table)})" for one in step.arguments if one.before is None]
            action = f"{file.entries[kernel].name}, {_launch(kernel)}" + (f". New: {', '.join(new)}" if new else "")
            if kernel.math_in(math) != math:
                action += ". It needs exact maths, so export it alone"
        notes.append(f"{number}. {step.name}: {action}.")
        if test := what.plan.flag_tests.get(step.index):
            first = launches.index(what.find(step.processor)[0]) + 1
            flag = f"{test.version.name}.{test.column}"
            notes.append(f"While {flag} is 0, go back to step {first}, for at most {test.max_rounds} rounds in all.")
    return [*notes, "", "The chain's settings:", *(f"{name} = {setting!r}" for name, setting in what.settings.items())]


def _launch(kernel: Kernel) -> str:
    blocks = f", with a block of {kernel.block_threads} threads for each row" if kernel.block_threads else ""
    return f"over {kernel.over.table_name}{blocks}"


def _initial(table: type) -> str:
    columns = table.table_columns.values()  # type: ignore[attr-defined]
    special = [f"{column.name} {column.initial:g}" for column in columns if column.initial]
    return ", ".join([*special, "else 0"]) if special else "0"


def _write(folder: Path, contents: dict[str, bytes], overwrite: bool) -> None:
    """Exported code is there to be edited, so even our own files are only replaced when asked."""
    paths = {folder / name: content for name, content in contents.items()}
    for path, content in paths.items():
        if not overwrite and path.exists() and not has_format(path, lambda path: path.read_bytes() == content):  # noqa: B023
            raise RecoError(f"{path} exists, with other content. Choose another folder, or use overwrite=True or --overwrite.")
    for path, content in paths.items():
        with whole_file(path) as partial:
            partial.write_bytes(content)
