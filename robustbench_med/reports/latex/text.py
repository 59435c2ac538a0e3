"""Users' text as LaTeX, and how much room it takes."""

import re
import unicodedata
from collections.abc import Sequence

from pylatexenc.latex2text import LatexNodes2Text
from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

_SIGNS = "–—‘’“”…↑↓→≤≥−†‡"  # noqa: RUF001
_OURS = {
    "|": r"\textbar{}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "→": r"$\to$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "±": r"$\pm$",
    "−": "$-$",
    "<": "$<$",
    ">": "$>$",
    "`": r"\textasciigrave{}",
}
_ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[
        UnicodeToLatexConversionRule(RULE_DICT, {ord(sign): source for sign, source in _OURS.items()}),
        "defaults",
    ],
    replacement_latex_protection="braces",
    unknown_char_policy=lambda character: f"(U+{ord(character):04X})",
    unknown_char_warning=False,
)
# The most that a character takes of Computer Modern's em at 10 pt. Most journals' fonts are narrower.
_EMS = {
    **dict.fromkeys("bdhknopquvxy{}", 0.556),
    **dict.fromkeys("0123456789acegz*↑↓†‡/$?", 0.5),
    **dict.fromkeys("ABCDEFGHJKLNOPQRSTUVXYZw+=<>&@±−σ", 0.785),
    **dict.fromkeys("fjrstI()-_ ", 0.395),
    **dict.fromkeys("il.,:;!'[]|", 0.306),
    **dict.fromkeys("©®…", 1.4),
}
_WIDEST = 1.03
_STRETCH = {8: 1.063, 7: 1.14}  # its smaller sizes are drawn wider


class Verbatim(str):
    """An author's own LaTeX, which `text` passes on. As a string, it is roughly what will print."""

    source: str

    @classmethod
    def of(cls, source: str) -> "Verbatim":
        verbatim = cls(LatexNodes2Text().latex_to_text(source).replace("<cit.>", "[00]") or source)
        verbatim.source = f"{{{source}}}"  # so that a declaration such as \bf ends with the name
        return verbatim


def text(value: str, longest: int | None = None) -> str:
    """Users' text, as LaTeX that prints it. A character that pdflatex has no glyph for prints as its code.

    A word of more than `longest` characters may be broken across lines.
    """
    if isinstance(value, Verbatim):
        return value.source
    words = [
        r"\allowbreak{}".join(map(_ENCODER.unicode_to_latex, pieces(word, longest) if longest else [word]))
        for word in _printed(value).split(" ")
    ]
    unjoined = re.sub(r"([-,'])(?=\1)", r"\1{}", " ".join(words))  # or two would be set as one sign
    return re.sub(r"^(?=[\[*])", "{}", unjoined)  # or the end of the row before would take it for its own


def pieces(word: str, longest: int) -> list[str]:
    """A word in pieces of at most `longest` characters, which end at its own signs where they can."""
    return re.findall(rf".{{1,{longest}}}$|.{{1,{longest - 1}}}[-_/.=+,)]|.{{{longest}}}", word)


def width(value: str, size: int) -> float:
    """An upper bound on a text's width in points, at 7 or 8 pt."""
    return sum(_EMS.get(character, _WIDEST) for character in _printed(value)) * size * _STRETCH[size]


def unprintable(value: str) -> set[str]:
    """The characters that `text` gives as codes."""
    return {
        character
        for character in "".join(unicodedata.normalize("NFC", value).split())
        if not _has_glyph(character)
    }


def _printed(value: str) -> str:
    plain = " ".join(unicodedata.normalize("NFC", value).split())
    return "".join(character if _has_glyph(character) else f"(U+{ord(character):04X})" for character in plain)


def _has_glyph(character: str) -> bool:
    """Whether it is Latin, Greek or a common sign. The encoder writes others with further packages."""
    greek = 0x391 <= ord(character) <= 0x3C9
    common = character.isprintable() and (ord(character) < 0x180 or greek or character in _SIGNS)
    return common and character not in "«»ÐðÞþĄąĘęĮįŲųĐđĦħĸŉŊŋŦŧ¸ſ"  # noqa: RUF001


def document(names: Sequence[str], width: float) -> str:
    """A document whose text has this width in millimetres, which shows the tables, to check them."""
    page = f"paperwidth={width + 30:g}mm,paperheight=225mm,textwidth={width:g}mm,textheight=193mm"
    preamble = [r"\documentclass{article}", rf"\usepackage[{page}]{{geometry}}", r"\usepackage{booktabs}"]
    inputs = [rf"\input{{tables/{name}}}\clearpage" for name in names]
    return "\n".join([*preamble, r"\begin{document}", *inputs, r"\end{document}"]) + "\n"
