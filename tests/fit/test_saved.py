import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from itercast.data import read_samples
from itercast.fit import fit, read_fit


@pytest.fixture
def table(itercast):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(500, 4)), columns=["-log p", "NA", "z1", "z2"])
    table["y"] = (table["-log p"] + 2 * table["NA"]) * (3 * table["z1"] - table["z2"])
    table["'soil"], table["plot"] = rng.choice(["=clay", "sand"], 500), rng.integers(3, size=500)
    table.to_csv("data.csv", index=False)
    table.drop(columns="y").iloc[:, ::-1].rename(columns=str.upper).to_csv("new.csv", sep=";", decimal=",")
    return table


@pytest.mark.parametrize("name", ["fit.csv", "fit.tsv", "fit.npz"])
@pytest.mark.parametrize("options", [{}, {"intercept": True}, {"main_effects": True, "rank": 2, "ridge": 0.1}])
def test_the_command_gives_the_numbers_of_predict(itercast, table, name, options):
    columns = {"x": "-log p,NA,'soil,plot", "categories": "plot"}
    words = [f"--{key.replace('_', '-')}" + f"={x}" * (x is not True) for key, x in (columns | options).items()]
    assert itercast("fit", "data.csv", "--save", name, *words).returncode == 0
    samples = read_samples("data.csv", **columns)
    expected = fit(*samples, rng=0, **options).predict(samples.X, samples.Z)
    printed = pd.read_csv(io.StringIO(itercast("apply", name, "new.csv").stdout))["predicted"]
    np.testing.assert_allclose(printed, expected, atol=1e-12)
    np.testing.assert_allclose(read_fit(name).predict(table, table), expected, atol=1e-12)


def test_the_files_of_format_1_apply(itercast, table):
    folder = Path(__file__).parent
    np.savez("arrays.npz", X=table[["-log p", "NA"]], Z=table[["z1", "z2"]])
    for words in (
        [folder / "format-1.csv", "new.csv"],
        [folder / "format-1.npz", "new.csv", "--x=-log p,NA", "--z", "z1,z2"],
        [folder / "format-1.npz", "arrays.npz"],
    ):
        predicted = json.loads(itercast("apply", *words, "--json").stdout)["predicted"]
        np.testing.assert_allclose(predicted, table["y"], atol=1e-8)


def test_what_does_not_match_is_named(itercast, table):
    itercast("fit", "data.csv", "--x=-log p,NA,'soil", "--save", "fit.csv")
    table.drop(columns="z2").to_csv("short.csv")
    assert "needs one column named 'z2'" in itercast("apply", "fit.csv", "short.csv").stderr
    assert "not a saved fit" in itercast("apply", "data.csv", "new.csv").stderr
    assert "would destroy" in itercast("apply", "fit.csv", "new.csv", "--csv", "fit.csv").stderr


def test_the_manuals_recipe_takes_any_name(itercast, table):
    itercast("fit", "data.csv", "--x=-log p,NA", "--save", "coefficients.csv")
    assert "\nmu,'-log p," in Path("coefficients.csv").read_text()
    page = (Path(__file__).parents[2] / "docs/fitting.md").read_text(encoding="utf-8")
    exec(re.search(r"^saved = .*?^predicted = .*?$", page, re.MULTILINE | re.DOTALL)[0], names := {"pd": pd})
    np.testing.assert_allclose(names["predicted"], table["y"], atol=1e-8)
