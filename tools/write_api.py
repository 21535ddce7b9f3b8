"""Write docs/api.md from the docstrings of the public names: `python -m tools.write_api`."""

import inspect
import re
from importlib import import_module
from itertools import takewhile
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
# Each module is listed with the names to document. By default those are the names in its `__all__`.
MODULES = {
    "itercast": None,
    "itercast.schedules": None,
    "itercast.predictions": None,
    "itercast.simulate": None,
    "itercast.validate": None,
    "itercast.tune": None,
    "itercast.logs": None,
    "itercast.reports": None,
    "itercast.studies": None,
    "itercast.fit": None,
    "itercast.data": None,
    "itercast.algorithms": None,
    "itercast.simulate.streams": ["Spiked", "Alternating", "Projectors", "Adaptive", "Matchings", "DataRows"],
    "itercast.simulate.games": ["play_game"],
    "itercast.validate.learners": ["compare_learners"],
}
_OPENING = """# API

This page lists every public function and class, by the module that you import it from. It is made from the
docstrings by `python -m tools.write_api`, so edit those and not this page.
[Reference](reference.md) has the commands and the limits.
"""
_PARAMETER = re.compile(r"^(\w+(?:, \w+)*): ", re.MULTILINE)


def page():
    """Return the text of the page. A name that several modules export is documented under the first."""
    contents, sections, documented = [], [], []
    for path, names in MODULES.items():
        module = import_module(path)
        members = {name: getattr(module, name) for name in sorted(names or module.__all__, key=str.lower)}
        members = {name: each for name, each in members.items() if _is_definition(each) and each not in documented}
        documented += members.values()
        links = ", ".join(
            f"[`{name}`](#{anchor})" for name, anchor in zip(members, _anchors(path, members), strict=True)
        )
        contents.append(f"| `{path}` | {links} |")
        sections += [f"## {path}", *(_entry(f"{path}.{name}", each) for name, each in members.items())]
    table = "\n".join(["| Module | Names |", "|---|---|", *contents])
    return "\n\n".join([_OPENING.strip(), table, *sections]) + "\n"


def _is_definition(member):
    return inspect.isclass(member) or inspect.isfunction(member)


def _anchors(path, names):
    """Return the anchors of these names' headings. Markdown numbers one that repeats, as with `Fit` and `fit`."""
    plain = [f"{path}{name}".replace(".", "").lower() for name in names]
    return [f"{anchor}-1" if anchor in plain[:place] else anchor for place, anchor in enumerate(plain)]


def _entry(full_name, member):
    """Return the section of one function, or of one class with its documented methods and properties."""
    name = full_name.rpartition(".")[2]
    parts = [f"### {full_name}", f"`{name}{_signature(member)}`", _markdown(inspect.getdoc(member) or "")]
    if inspect.isclass(member) and (rows := _member_rows(member)):
        parts.append("\n".join(["| Member | Description |", "|---|---|", *rows]))
    return "\n\n".join(filter(None, parts))


def _member_rows(kind):
    """Return a table row for each public method or property that the class, or a private base of it, documents."""
    exported = _exported_names()
    bases = [base for base in kind.__mro__[1:] if base.__module__.startswith("itercast.")]
    own_bases = [kind, *takewhile(lambda base: base.__name__ not in exported, bases)]
    rows = {}
    for base in reversed(own_bases):
        for name, attribute in vars(base).items():
            function = next(filter(None, (getattr(attribute, key, None) for key in ("fget", "func", "__func__"))), None)
            function = function or attribute
            if name.startswith("_") or not inspect.isfunction(function) or not function.__doc__:
                continue
            is_called = function is attribute or isinstance(attribute, classmethod | staticmethod)
            summary = " ".join(inspect.cleandoc(function.__doc__).split("\n\n")[0].split()).replace("|", "\\|")
            rows[name] = f"| `{name}{_signature(function) if is_called else ''}` | {summary} |"
    return list(rows.values())


def _exported_names():
    return {name for path, names in MODULES.items() for name in names or import_module(path).__all__}


def _signature(member):
    """Return the parameters without their annotations, leaving out `self` and those that are private."""
    if inspect.isclass(member) and issubclass(member, Exception):
        return ""
    shown = [
        each.replace(
            annotation=each.empty, default=_Default(each.default) if each.default is not each.empty else each.empty
        )
        for each in inspect.signature(member).parameters.values()
        if each.name not in ("self", "cls") and not each.name.startswith("_")
    ]
    return str(inspect.Signature(shown, __validate_parameters__=False))


class _Default:
    """A default value, which prints without a memory address or a long array."""

    def __init__(self, value):
        self._text = repr(value)

    def __repr__(self):
        return "…" if "<" in self._text or len(self._text) > 40 else self._text


def _markdown(docstring):
    """Turn a docstring's parameters into a list, and fence its examples so that they are shown and not run again."""
    paragraphs = []
    for paragraph in docstring.split("\n\n"):
        if paragraph.startswith(">>>"):
            paragraphs.append(f"```pycon\n{paragraph}\n```")
        elif _PARAMETER.match(paragraph):
            paragraphs.append(_PARAMETER.sub(r"- `\1`: ", paragraph).replace("\n    ", "\n  "))
        else:
            paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
