"""Every public function names its parameters and its result, and has an example that runs."""

import doctest
import inspect
import re
from importlib import import_module

import matplotlib
import pytest

MODULES = ["", ".predictions", ".simulate", ".validate", ".tune", ".fit", ".data", ".studies", ".reports", ".logs"]
PUBLIC = {
    name: getattr(module, name)
    for module in (import_module(f"itercast{x}") for x in MODULES)
    for name in module.__all__
}
PUBLIC["play_game"] = import_module("itercast.simulate.games").play_game
PUBLIC["compare_learners"] = import_module("itercast.validate.learners").compare_learners
FUNCTIONS = [name for name, each in PUBLIC.items() if inspect.isfunction(each)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_described_in_full(name):
    text = inspect.getdoc(PUBLIC[name])
    described = set(re.findall(r"\w+", " ".join(re.findall(r"^([\w, ]+):", text, re.M))))
    assert set(inspect.signature(PUBLIC[name]).parameters) - described == set()
    assert ("Returns" in text, ">>>" in text) == (True, True)


@pytest.mark.parametrize("name", [name for name, each in PUBLIC.items() if ">>>" in (each.__doc__ or "")])
def test_its_example_runs(name, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    names = dict(vars(inspect.getmodule(PUBLIC[name])))
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0
