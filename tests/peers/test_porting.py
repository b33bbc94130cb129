"""Both scripts on the manual's page about porting run, and their models agree."""

from pathlib import Path

import numpy as np
import torch

import treadle as tr

PAGE = Path(__file__).parents[2] / "docs/porting.md"


def run(without):
    lines = PAGE.read_text().split("```")[1].splitlines()[1:]
    exec("\n".join(line[1:] for line in lines if not line.startswith(without)), names := {})
    return names


def test_the_script_learns_before_and_after(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before, after = run(without="+"), run(without="-")
    assert min(before["accuracy"], after["accuracy"]) > 0.95
    after["model"].load_state_dict(tr.load("classifier.pt"))
    with torch.no_grad():
        want, got = (x["model"](x["words"], x["lengths"]).numpy() for x in (before, after))
    np.testing.assert_allclose(got, want, atol=1e-4)
