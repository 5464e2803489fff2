"""The lab in real JupyterLab, in headless Chromium."""

import contextlib

import pytest
from browser import CHROMIUM, click_track, command, jupyterlab, slowed, write_notebook

MISSED_DEADLINE = "[anywidget] Failed to initialize model."
CELL = """
import numpy as np
import reco
from reco import kernels as rk, tables

class Latest(rk.Table, rows=tables.Layers):
    hit = rk.column(np.int32, "<b>x</b>")

@rk.kernel(over=tables.BinnedHits)
def planted_race(i: int, hits: tables.BinnedHits, latest: rk.Out[Latest]) -> None:
    latest.hit[hits.layer[i]] = i

event = reco.simulate("silicon", collisions=10, seed=3)
lab = reco.lab.Lab(reco.chain(event.detector, pixels_only=True).insert(planted_race, after="binning"), event, on="cpu")
lab
"""


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium on the PATH")
def test_step_move_click_and_find_the_planted_kernel(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    write_notebook(tmp_path / "lab.ipynb", CELL)
    with jupyterlab(tmp_path, "lab.ipynb") as (page, problems):
        with slowed(page, times=6):  # widgets that miss anywidget's deadline must still get their updates
            command(page, "notebook:run-cell")
            page.wait_for_selector(".reco-canvas[data-drawn*='cells'] canvas")
        page.click("[title='run.step()']")
        page.wait_for_selector("text=next is scan_module_cells")

        page.click(".reco-processor >> text=clustering")
        page.click("[title='run.finish()']")
        page.wait_for_selector(".reco-canvas[data-drawn*='tracks']")
        assert page.locator(".reco-kernels button.done:not([title*='on cpu'])").count() == 6

        for nth in range(5):  # a click may land on a hit instead, or during a redraw
            with contextlib.suppress(playwright.TimeoutError):
                click_track(page, nth)
                page.wait_for_selector("text=Residuals", timeout=10_000)
                break
        assert page.is_visible("text=Residuals")

        page.click(".reco .lm-TabBar-tab >> text=Differences")
        page.click(".reco button >> text=Compare")
        page.wait_for_selector("text=First difference: kernel planted_race")
        page.click("[title='lab.follow_difference()']")
        assert "latest.hit[hits.layer[i]] = i" in page.inner_text(".reco-error")

        page.click(".reco .lm-TabBar-tab >> text=Tables")
        page.wait_for_selector(".reco p >> text='<b>x</b>'")
        assert [problem for problem in problems if MISSED_DEADLINE not in problem] == []
