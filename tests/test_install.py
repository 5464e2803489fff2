"""The wheel, installed outside the checkout, where it cannot write."""

import os
import subprocess
import sys

from folders import HELPERS, ROOT

import reco
from reco import cli


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_the_wheel_simulates_runs_and_hands_out_its_notebooks(tmp_path):
    site, home = tmp_path / "site", tmp_path / "home"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--target", site, ROOT], check=True
    )
    home.mkdir()
    before, environment = contents(site), os.environ | {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}
    script = (
        "import reco, subprocess; from reco.cli import main; print(reco.__file__); subprocess.call = lambda _: 0\n"
        "assert main('simulate --collisions 1 --out in'.split()) == main('run in --out out.root'.split()) == main(['lab']) == 0"
    )
    printed = subprocess.run([sys.executable, "-c", script], cwd=home, env=environment, capture_output=True, text=True)
    assert printed.returncode == 0 and printed.stdout.startswith(str(site)), printed.stderr
    assert {path.name for path in (home / "reco-notebooks").iterdir()} == {path.name for path in ROOT.glob("notebooks/*.ipynb")}
    assert contents(site) == before


def test_the_lab_never_overwrites_a_notebook(tmp_path, monkeypatch):
    monkeypatch.setattr(cli.commands.subprocess, "call", lambda command: 0)
    monkeypatch.setattr(reco, "simulate", lambda event=reco.simulate(collisions=0): event)  # noqa: B008
    (tour := tmp_path / cli.commands.TOUR).write_text("my notes")
    assert cli.main(["lab", "--folder", str(tmp_path)]) == 0
    assert tour.read_text() == "my notes" and len(list(tmp_path.iterdir())) > 1


def test_two_processes_fill_one_cache_at_once(tmp_path):
    environment = os.environ | {"RECO_CACHE": str(tmp_path), "PYTHONPATH": str(HELPERS)}
    script = "from toy import *; print(chain_of(scale, add_one).run(numbers([1, 2]), 'cpu')['results'].y.tolist())"
    both = [
        subprocess.Popen([sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE, text=True) for _ in range(2)
    ]
    assert [process.communicate()[0] for process in both] == ["[3.0, 5.0]\n"] * 2
