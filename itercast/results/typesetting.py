"""Put labels into figures so that they draw in any matplotlib style, with or without TeX."""

import re
import unicodedata

from matplotlib.mathtext import MathTextParser
from matplotlib.text import Text

_MATH = re.compile(r"((?<!\\)\$.+?(?<!\\)\$)")
_SUPERSCRIPTS, _SUBSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻ᵀ", "₀₁₂₃₄₅₆₇₈₉"
_SCRIPT_TO_PLAIN = str.maketrans(_SUPERSCRIPTS + _SUBSCRIPTS, "0123456789-T0123456789")
_TEX_TEXT = {"–": "--", "’": "'", "“": "``", "”": "''", "~": r"\~{}", "^": r"\^{}"}
_TEX_TEXT |= {character: "\\" + character for character in "%&#_{}$"}
_TEX_MATH = {
    "−": "-", "<": "<", ">": ">", "|": "|", "×": r"\times", "·": r"\cdot", "±": r"\pm", "≤": r"\leq", "≥": r"\geq",
    "≠": r"\neq", "≈": r"\approx", "→": r"\rightarrow", "∞": r"\infty", "√": r"\surd", "⟨": r"\langle",
    "⟩": r"\rangle", "‖": r"\|", "★": r"\star", "…": r"\ldots", "½": r"\frac12", "¼": r"\frac14", "ℓ": r"\ell",
}  # fmt: skip
_TOKEN = re.compile(f"[{_SUPERSCRIPTS}]+|[{_SUBSCRIPTS}]+|.\u0303?", re.DOTALL)


def typeset(text: Text, with_math: bool) -> None:
    """Prepare a label for drawing. With `with_math`, valid $…$ is set as mathematics, and otherwise it stays as typed.

    Under `text.usetex`, symbols are translated to TeX. A label that TeX could not set is drawn without TeX.
    """
    words = text.get_text()
    if text.get_usetex():
        source = _as_tex(words)
        if source.isascii():
            text.set_text(source)
            return
        text.set_usetex(False)
    text.set_parse_math(with_math and _is_valid_mathtext(words))


def _is_valid_mathtext(words: str) -> bool:
    """Return whether the words hold $…$, and matplotlib's own typesetter accepts them."""
    if not _MATH.search(words):
        return False
    try:
        MathTextParser("path").parse(words)
    except ValueError:
        return False
    return True


def _as_tex(words: str) -> str:
    """Translate plain words to TeX. Pieces between dollar signs, or with a backslash, are the user's own TeX."""
    pieces = _MATH.split(words)
    is_tex = [i % 2 or "\\" in piece for i, piece in enumerate(pieces)]
    return "".join(
        piece if own else _TOKEN.sub(lambda match: _token_as_tex(match[0]), piece)
        for piece, own in zip(pieces, is_tex, strict=True)
    )


def _token_as_tex(token: str) -> str:
    """Translate one character, with any tilde on it, or a run of superscripts or of subscripts."""
    first = token[0]
    name = unicodedata.name(first, "").replace("LAMDA", "LAMBDA")
    math = "\\" + name.split()[-1].lower() if name.startswith("GREEK SMALL") else _TEX_MATH.get(first)
    if first in _SUPERSCRIPTS + _SUBSCRIPTS:
        math = f"{'^' if first in _SUPERSCRIPTS else '_'}{{{token.translate(_SCRIPT_TO_PLAIN)}}}"
    elif token.endswith("\u0303"):
        math = rf"\tilde{{{math or first}}}"
    return rf"\ensuremath{{{math}}}" if math else _TEX_TEXT.get(token, token)
