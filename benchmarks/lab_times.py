"""Time the lab in real JupyterLab, from a click to the redrawn display. It needs Chromium.

python benchmarks/lab_times.py PREFIX
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests" / "helpers"))
from browser import command, jupyterlab, write_notebook  # noqa: E402

WARM_UP = """
import reco, reco.lab
event = reco.read({!r})
chain = reco.chain(event.detector)
chain.run(event, "cpu")
"""
NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def main(prefix):
    with tempfile.TemporaryDirectory() as name:
        cells = WARM_UP.format(str(Path(prefix).resolve())), 'reco.lab.Lab(chain, event, on="cpu")'
        write_notebook(Path(name) / "lab.ipynb", *cells)
        with jupyterlab(Path(name), "lab.ipynb") as (page, problems):

            def shown(since, position):
                page.wait_for_selector(f".reco b >> text=/^{position} of /")
                page.wait_for_function("jupyterapp.shell.currentWidget.sessionContext.session.kernel.status === 'idle'")
                page.evaluate(NEXT_FRAME)
                return time.perf_counter() - since

            def clicked(title, position):
                since = time.perf_counter()
                page.evaluate("title => document.querySelector(`[title='${title}']`).click()", title)
                return shown(since, position)

            page.set_default_timeout(60_000)
            command(page, "notebook:run-cell-and-select-next")
            began = time.perf_counter()
            command(page, "notebook:run-cell")
            page.wait_for_selector(".reco-canvas canvas")
            print(f"first view {shown(began, 0):.2f} s")
            steps = int(page.inner_text(".reco b >> text=/^0 of /").split()[-1])
            for title, positions in (("run.step()", range(1, steps + 1)), ("run.back()", range(steps - 1, -1, -1))):
                times = [clicked(title, position) for position in positions]
                print(f"{title}: median {np.median(times):.2f} s, longest {max(times):.2f} s (to {positions[np.argmax(times)]})")
            print(*problems, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1])
