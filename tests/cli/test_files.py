import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def inputs(itercast):
    rng = np.random.default_rng(0)
    X, Z = rng.normal(size=(2, 100, 2))
    arrays = {"X": X, "Z": Z, "y": X[:, 0] * Z[:, 0]}
    Path("arr").mkdir()
    for name, array in arrays.items():
        np.save(f"arr/{name}", array)
    np.savez("data.npz", **arrays)
    pd.DataFrame(np.column_stack([X, Z, arrays["y"]]), columns=["x1", "x2", "z1", "z2", "y"]).to_csv("data.csv")
    assert itercast("tune", "--m", 8, "--steps", 5, "--save", "p").returncode == 0
    assert itercast("eigen", "data.csv", "--learners", "oja", "--out", "e").returncode == 0
    Path("link").symlink_to("arr/y.npy")
    Path("folder").symlink_to(".")
    os.link("data.csv", "twin.csv")
    return {file: file.read_bytes() for file in [*Path().glob("*"), *Path().glob("[ae]*/*")] if file.is_file()}


@pytest.mark.parametrize(
    "words",
    [
        "fit arr --save arr/y.npy",
        "fit arr --save link",
        "fit data.npz --save folder/arr/../data.npz",
        "fit data.csv --save twin.csv",
        "eigen e/learned-vectors.csv --out e",
        "predict --plan p --csv ./p",
        "simulate --plan p --csv p",
        "compare --plan folder/p --csv p",
        "tune --save new --csv folder/new",
        "tune --csv page.html --out page.html",
    ],
)
def test_no_output_takes_the_place_of_an_input_or_of_another_output(itercast, inputs, words):
    done = itercast(*words.split())
    assert (done.returncode, "would destroy" in done.stderr) == (2, True)
    assert {file: file.read_bytes() for file in inputs} == inputs


@pytest.mark.parametrize(
    "words", ["eigen --save a.json", "fit data.csv --save a.xlsx", "tune --save a.csv", "predict --csv a.JSON"]
)
def test_a_name_that_promises_another_format_is_refused(itercast, words):
    done = itercast(*words.split())
    assert (done.returncode, "give a name that ends in" in done.stderr) == (2, True)
    assert list(Path().glob("a.*")) == []


def test_a_name_in_tsv_gets_tabs(itercast):
    itercast("predict", "--csv", "a.tsv.gz")
    assert len(pd.read_csv("a.tsv.gz", sep="\t")["sq_error"]) == 101


def test_a_link_is_followed_and_a_mode_is_kept(itercast):
    Path("private.json").touch(mode=0o600)
    Path("link.json").symlink_to("private.json")
    itercast("tune", "--m", 8, "--steps", 5, "--save", "link.json")
    assert Path("link.json").is_symlink()
    assert json.loads(Path("private.json").read_text())["steps"] == 5
    assert stat.S_IMODE(Path("private.json").stat().st_mode) == 0o600


def test_a_named_pipe_is_written_into(itercast):
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:  # so that a failure cannot hang
        assert itercast("predict", "--steps", "5", "--csv", "pipe").returncode == 0
        assert (len(pd.read_csv(pipe)), Path("pipe").is_fifo()) == (6, True)


def test_standard_output_is_appended_to(tmp_path):
    (log := tmp_path / "log").write_text("before\n")
    with log.open("a") as file:
        subprocess.run([sys.executable, "-m", "itercast", "predict", "--csv", "/dev/stdout"], stdout=file, check=True)
    assert log.read_text().startswith("before\nstep,")
    assert log.read_text().endswith("proven range.\n")
