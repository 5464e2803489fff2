"""A JupyterLab server of our own on the loopback address, and Chromium pointed at it."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from urllib.parse import urlsplit

import nbformat

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension:tracker": {"windowingMode": "none"},
}


def write_notebook(path, *cells):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells], metadata=kernel), path)


@contextlib.contextmanager
def jupyterlab(folder, notebook, theme="Light", height=768):
    """Gives a page with the notebook open, and a list of its console errors and outside requests."""
    from playwright.sync_api import sync_playwright

    home, token = folder / ".jupyter", secrets.token_hex(16)
    for plugin, values in (SETTINGS | {"@jupyterlab/apputils-extension:themes": {"theme": f"JupyterLab {theme}"}}).items():
        path = home / "settings" / (plugin.replace(":", "/") + ".jupyterlab-settings")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    folders = {"JUPYTERLAB_SETTINGS_DIR": "settings", "JUPYTERLAB_WORKSPACES_DIR": "workspaces", "JUPYTER_RUNTIME_DIR": token}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={token}"]
    options += ["--LabApp.expose_app_in_browser=True", "--LabApp.extension_manager=readonly", "--LabApp.news_url=None"]
    environment = os.environ | {name: str(home / part) for name, part in folders.items()}
    server = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options], cwd=folder, env=environment, stderr=subprocess.DEVNULL
    )
    try:
        while not list((home / token).glob("jpserver-*.html")):
            assert server.poll() is None, "JupyterLab did not start"
            time.sleep(0.2)
        port = json.loads(next((home / token).glob("jpserver-*.json")).read_text())["port"]
        with sync_playwright() as playwright:
            flags = ["--enable-unsafe-swiftshader", "--disable-background-networking", "--disable-quic"]
            page = playwright.chromium.launch(executable_path=CHROMIUM, args=flags).new_page(
                viewport={"width": 1366, "height": height}
            )
            problems = []

            def keep_inside(route):
                problems.append(f"outside request: {route.request.url}")
                route.abort()

            page.route(lambda url: urlsplit(url).hostname not in ("127.0.0.1", None), keep_inside)
            page.on("console", lambda message: message.type == "error" and problems.append(f"{message.text} {message.location}"))
            page.on("pageerror", lambda error: problems.append(str(error)))
            page.set_default_timeout(180_000)
            page.goto(f"http://127.0.0.1:{port}/lab/tree/{notebook}?token={token}&reset")
            page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'")
            yield page, problems
    finally:
        server.terminate()
        server.wait()


@contextlib.contextmanager
def slowed(page, times):
    """Makes the browser as slow as on a busy computer."""
    devtools = page.context.new_cdp_session(page)
    devtools.send("Emulation.setCPUThrottlingRate", {"rate": times})
    yield
    devtools.send("Emulation.setCPUThrottlingRate", {"rate": 1})


def command(page, name):
    page.evaluate("name => jupyterapp.commands.execute(name).then(() => {})", name)


def click_track(page, nth=0):
    """Points the mouse at a drawn track, most of the way out, and clicks."""
    page.locator(".reco-canvas").scroll_into_view_if_needed()
    page.wait_for_timeout(500)
    x, y = page.evaluate(
        """nth => {
            const plot = document.querySelector(".reco-canvas"), box = plot.getBoundingClientRect();
            const trace = plot._fullData.find((trace) => trace.meta === "track"), { xaxis, yaxis } = plot._fullLayout;
            const ends = [...trace.x.keys()].filter((k) => trace.x[k] === null || Number.isNaN(trace.x[k]));
            const point = ends[nth] - 2;
            return [box.x + xaxis._offset + xaxis.l2p(trace.x[point]), box.y + yaxis._offset + yaxis.l2p(trace.y[point])];
        }""",
        nth,
    )
    page.mouse.move(x - 1, y)
    page.mouse.move(x, y, steps=3)
    page.locator(".reco-canvas .hovertext").wait_for(timeout=20_000)
    page.mouse.click(x, y)
