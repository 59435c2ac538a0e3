"""Writes booktabs tables. They need the packages booktabs and longtable, and nothing else."""

from collections.abc import Sequence

from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from robustbench_med.analysis.over_seeds import Estimate

_LONGEST_FLOAT = 36  # rows; a longer table breaks across pages
_WIDEST_NAME = 22  # characters; a column with a longer name wraps
_SIGNS = "–—‘’“”…↑↓→≤≥−‡"  # noqa: RUF001
_OURS = {
    "|": r"\textbar{}",
    "-": "-{}",
    "[": "{[}",
    "*": "{*}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "‡": r"$\ddagger$",
    "`": r"\textasciigrave{}",
}
_ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[
        UnicodeToLatexConversionRule(RULE_DICT, {ord(k): v for k, v in _OURS.items()}),
        "defaults",
    ],
    replacement_latex_protection="braces-all",
    unknown_char_policy=lambda character: f"(U+{ord(character):04X})",
    unknown_char_warning=False,
)


def text(value: str) -> str:
    """Users' text, as LaTeX that prints it. A character that pdflatex has no glyph for prints as its code."""
    shown = "".join(c if _has_glyph(c) else f"(U+{ord(c):04X})" for c in " ".join(value.split()))
    return str(_ENCODER.unicode_to_latex(shown))


def _has_glyph(character: str) -> bool:
    """Whether it is Latin, Greek or a common sign. The encoder writes others with further packages."""
    greek = 0x391 <= ord(character) <= 0x3C9
    common = character.isprintable() and (ord(character) < 0x180 or greek or character in _SIGNS)
    return common and character not in "«»ÐðÞþĄąĘęĮįŲųĐđĦħĸŉŊŋŦŧ"


def ranked(stats: Sequence[Estimate | None], higher_is_better: bool, digits: int = 3) -> list[str]:
    """The best in bold and the second underlined, as printed, so that equal figures are marked alike."""
    order = sorted({round(stat.mean, digits) for stat in stats if stat}, reverse=higher_is_better)
    cells = []
    for stat in stats:
        if stat is None:
            cells.append("--")
            continue
        cell, place = number(stat.mean, digits), order.index(round(stat.mean, digits))
        if place == 0 and len(order) > 1:
            cell = rf"\textbf{{{cell}}}"
        elif place == 1:
            cell = rf"\underline{{{cell}}}"
        if marks := ("*" if stat.leads else "") + (r"\ddagger" if stat.seen else ""):
            crowded = stat.seen and stat.sd is not None  # only a * fits in the space before the ±
            cell += f"$^{{{marks}}}$" if crowded else rf"\rlap{{$^{{{marks}}}$}}"
        cells.append(cell + ("" if stat.sd is None else rf"\;{{\scriptsize$\pm${number(stat.sd, digits)}}}"))
    return cells


def number(value: float, digits: int = 3) -> str:
    return f"{value:z.{digits}f}".replace("-", "$-$")


def name_column(names: Sequence[str]) -> str:
    return "p{3.3cm}" if max(map(len, names)) > _WIDEST_NAME else "l"


def table(
    label: str, caption: str, columns: str, header: Sequence[str], blocks: Sequence[Sequence[Sequence[str]]]
) -> str:
    """A table. `header` is whole lines of LaTeX; `blocks` are groups of rows, with space between them."""
    head = "\n".join([r"\toprule", *header, r"\midrule"])
    caption = rf"\caption{{{text(caption)}}}\label{{tab:{label}}}"
    size = r"\footnotesize\setlength{\tabcolsep}{4pt}"
    if is_long := sum(map(len, blocks)) > _LONGEST_FLOAT:
        start = [
            r"\begingroup" + size,
            rf"\begin{{longtable}}{{{columns}}}",
            caption + r"\\",
            head,
            r"\endfirsthead",
            head,
            r"\endhead",
            r"\bottomrule",
            r"\endfoot",
        ]
        end = [r"\end{longtable}", r"\endgroup"]
    else:
        start = [
            r"\begin{table}[tbp]",
            r"\centering",
            caption,
            r"\smallskip" + size,
            rf"\begin{{tabular}}{{{columns}}}",
            head,
        ]
        end = [r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    glue = " \\\\*\n" if is_long else " \\\\\n"  # a page does not break inside a block
    body = "\n\\addlinespace\n".join(
        glue.join(" & ".join(cells) for cells in block) + r" \\" for block in blocks
    )
    return "\n".join([*start, body, *end]) + "\n"


def line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def document(names: Sequence[str]) -> str:
    """A document that shows the tables, to check them."""
    inputs = [rf"\input{{tables/{name}}}\clearpage" for name in names]
    preamble = [
        r"\documentclass{article}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\usepackage{booktabs,longtable}",
    ]
    return "\n".join([*preamble, r"\begin{document}", *inputs, r"\end{document}"]) + "\n"
