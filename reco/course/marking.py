"""Mark students' notebooks. Each is run afresh and its kernels are checked again, so saved output counts for nothing."""

from __future__ import annotations

import json
import re
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from reco.course.checker import Result, check
from reco.course.exercises import EXERCISES
from reco.engine.errors import RecoError
from reco.engine.files import whole_file
from reco.engine.kernel import Kernel
from reco.engine.progress import progress_bar
from reco.io.result_formats import as_spreadsheet_text

FORMAT_VERSION = 1
COLUMNS = ["notebook", "lesson", "exercise", "passed", "comment"]


def note_marks(names: list[str], namespace: dict[str, Any], path: str) -> None:
    """Runs inside the student's notebook, after each cell that defines an answer."""
    for name in names:
        answer = namespace.get(name)
        if isinstance(answer, Kernel) and answer.name == name:
            result = check(answer)
        else:
            result = Result(name, False, "The cell that defines it did not give a kernel.")
        with open(path, "a", encoding="utf-8") as file:
            print(json.dumps([name, result.passed, result.message]), file=file)


def _run_and_mark(sources: list[str], defined: list[list[str]], timeout: int) -> tuple[dict[str, tuple[bool, str]], str]:
    """Run the cells up to the last answer. Return each exercise's mark and comment, and the comment for one that got none."""
    import nbformat
    from nbclient import NotebookClient
    from nbclient.exceptions import CellTimeoutError, DeadKernelError

    last = max(index for index, names in enumerate(defined) if names)
    with tempfile.TemporaryDirectory() as folder:
        marks = Path(folder) / "marks"
        marks.touch()
        cells = []
        for source, names in zip(sources[: last + 1], defined, strict=False):
            cells.append(source)
            if names:
                cells.append(f"__import__('reco.course.marking').course.marking.note_marks({names!r}, globals(), {str(marks)!r})")
        fresh = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in cells])
        client = NotebookClient(fresh, timeout=timeout, allow_errors=True, kernel_name="python3", shutdown_kernel="immediate")
        why_unmarked = "The notebook does not define it."
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as working_folder:
            try:
                client.execute(cwd=working_folder)
            except CellTimeoutError:
                why_unmarked = f"An earlier cell ran for over {timeout} s."
            except DeadKernelError:
                why_unmarked = "Python crashed before it."
        lines = marks.read_text(encoding="utf-8").splitlines()
    return {name: (passed, comment) for name, passed, comment in map(json.loads, lines)}, why_unmarked


def mark_notebook(path: Path, timeout: int) -> list[tuple]:
    """Rows of lesson, exercise, passed and comment. The last definition of each answer counts."""
    import nbformat

    try:
        notebook = nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
        sources = [str(cell.source) for cell in notebook.cells if cell.cell_type == "code"]
    except (OSError, ValueError, AttributeError, nbformat.ValidationError) as error:
        return [(0, "", False, f"It cannot be read as a notebook: {error}")]
    defined = [[name for name in EXERCISES if re.search(rf"\bdef\s+{name}\b", source)] for source in sources]
    lessons = {EXERCISES[name].lesson for names in defined for name in names}
    if not lessons:
        return [(0, "", False, "It answers no exercise.")]
    marks, why_unmarked = _run_and_mark(sources, defined, timeout)
    tasks = [task for task in EXERCISES.values() if task.lesson in lessons]
    return [(task.lesson, task.name, *marks.get(task.name, (False, why_unmarked))) for task in tasks]


def mark_folder(folder: Path, timeout: int = 300) -> pd.DataFrame:
    paths = sorted(path for path in folder.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
    if not paths:
        raise RecoError(f"There is no notebook in {folder}.")
    progress = progress_bar(paths, desc="Marking", unit="notebook")
    return pd.DataFrame(
        [(path.relative_to(folder).as_posix(), *row) for path in progress for row in mark_notebook(path, timeout)],
        columns=COLUMNS,
    )


def is_table_of_marks(path: Path) -> bool:
    return list(pd.read_csv(path, nrows=0)) == [*COLUMNS, "reco_format"]


def write_marks(marks: pd.DataFrame, path: Path) -> None:
    with whole_file(path) as partial:
        marks.assign(notebook=as_spreadsheet_text(marks.notebook), reco_format=FORMAT_VERSION).to_csv(partial, index=False)
