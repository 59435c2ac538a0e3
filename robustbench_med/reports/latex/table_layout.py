"""Sets a table within a width and a page's height. It needs the LaTeX package booktabs, and no other."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Literal, NamedTuple

import numpy as np

from robustbench_med.reports.latex import text as latex

_SIZES = (8, 7)  # of the type, in points
_GAPS = (8, 4.5)  # between columns: the usual and the least
_NARROWEST_NAMES = 68  # points; longer names wrap down to this
_BOLD = 1.16  # how much wider bold type is
_MOST_LINES = 42  # of one float, beside its caption, on a page of 193 mm
_FLOATS_AT_ONCE = 12  # LaTeX holds only so many
_HEAD_LETTERS = 10  # on one line of a column's head
_LINE_END = r"\\"
_MARKS = {"*": "*", "†": r"\dagger", "‡": r"\ddagger"}


@dataclass(frozen=True)
class Entry:
    """One cell. Its `value` is plain text."""

    value: str = "–"
    sd: str = ""
    rank: Literal["best", "second"] | None = None
    marks: str = ""  # any of * † ‡

    def source(self) -> str:
        value = "--" if self.value == "–" else latex.text(self.value)
        value = {"best": rf"\textbf{{{value}}}", "second": rf"\underline{{{value}}}", None: value}[self.rank]
        marks = f"$^{{{''.join(map(_MARKS.__getitem__, self.marks))}}}$" if self.marks else ""
        return value + (rf"$\pm${self.sd}" if self.sd else "") + marks

    def width(self, size: int) -> float:
        value = latex.width(self.value, size) * (_BOLD if self.rank == "best" else 1)
        return value + latex.width(f"±{self.sd}" if self.sd else "", size) + 4.4 * len(self.marks)


class Column(NamedTuple):
    title: str
    group: str = ""  # a head above it and its neighbours of the same group

    @property
    def lines(self) -> list[str]:
        return (
            textwrap.wrap(self.title, _HEAD_LETTERS) if len(self.title) > _HEAD_LETTERS + 2 else [self.title]
        )


class Block(NamedTuple):
    """Rows that belong together: each has a name, and an entry for each column."""

    heading: str
    rows: Sequence[tuple[str, Sequence[Entry]]]


@dataclass(frozen=True)
class Table:
    label: str
    stub: str  # the head of the names
    columns: Sequence[Column]
    blocks: Sequence[Block]
    align: str = "l"  # figures of one form line up on the left, whatever marks follow them

    @property
    def entries(self) -> list[Entry]:
        return [entry for block in self.blocks for _, entries in block.rows for entry in entries]

    def with_latex_names(self, sources: Mapping[str, str]) -> "Table":
        """The table in which a row or a block that has one of these names is set from that name's LaTeX."""
        names = {name: latex.Verbatim.of(source) for name, source in sources.items()}
        blocks = [
            Block(names.get(heading, heading), [(names.get(name, name), entries) for name, entries in rows])
            for heading, rows in self.blocks
        ]
        return replace(self, blocks=blocks)

    def without_deviations(self) -> "Table":
        blocks = [
            Block(
                block.heading,
                [(name, [replace(entry, sd="") for entry in entries]) for name, entries in block.rows],
            )
            for block in self.blocks
        ]
        return replace(self, blocks=blocks)


@dataclass(frozen=True)
class Layout:
    """How a table is fitted. Columns that do not fit side by side go into panels, one below the other."""

    table: Table
    width: float  # in points
    size: int
    panels: list[list[int]]  # the columns of each
    gap: float
    names_width: float  # what is left for the names
    wraps: bool

    @classmethod
    def of(cls, table: Table, width: float) -> "Layout":
        """The layout with the fewest panels; of those, one that wraps no name, and then the larger type."""
        names = [table.stub, *(name for block in table.blocks for name, _ in block.rows)]
        widths = {size: _column_widths(table, size) for size in _SIZES}
        longest = {size: max(latex.width(name, size) for name in names) for size in _SIZES}
        for panels in _ways_to_split(table.columns):
            options = []
            for size in _SIZES:
                for gap in _GAPS:
                    left = width - max(
                        _panel_width(table, panel, widths[size], size, gap) for panel in panels
                    )
                    options.append(cls(table, width, size, panels, gap, left, left < longest[size]))
            unwrapped = [layout for layout in options if not layout.wraps]
            wrapped = [
                layout
                for layout in options
                if layout.names_width >= _NARROWEST_NAMES and layout.gap == _GAPS[-1]
            ]
            if unwrapped or wrapped:
                return (unwrapped or wrapped)[0]
        return options[-1]

    def source(self, caption: str, comments: Sequence[str]) -> str:
        """The table as one float or, if it is taller than a page, as several."""
        floats: list[list[str]] = [[]]
        room = _MOST_LINES
        for lines, tabular in chain.from_iterable(map(self._tabulars, self.panels)):
            if lines > room and floats[-1]:
                floats.append([])
                room = _MOST_LINES
            floats[-1].append(tabular)
            room -= lines
        label, parts = f"tab:{self.table.label}", []
        for line in (line for comment in comments for line in textwrap.wrap(" ".join(comment.split()), 110)):
            parts.append(f"% {line.encode('ascii', 'backslashreplace').decode()}")
        for index, tabulars in enumerate(floats):
            first = rf"\caption{{{latex.text(caption, 20)}}}\label{{{label}}}"
            parts += [r"\clearpage"] if index and not index % _FLOATS_AT_ONCE else []
            parts += [
                r"\begin{table}[tbp]",
                r"\centering",
                rf"\caption{{Table~\ref{{{label}}}, continued.}}" if index else first,
                rf"\smallskip\fontsize{{{self.size}}}{{{self.size + 1.5}}}\selectfont"
                rf"\setlength{{\tabcolsep}}{{{self.gap / 2:g}pt}}",
                "\n\n\\smallskip\n".join(tabulars),
                r"\end{table}",
            ]
        return "\n".join(parts) + "\n"

    def _tabulars(self, panel: list[int]) -> Iterator[tuple[int, str]]:
        """A panel as tabulars that each fit a page, with their heights in lines. Blocks stay whole."""
        head = self._head(panel)
        lines = empty = len(head) + max(len(self.table.columns[index].lines) for index in panel) + 1
        body: list[str] = []
        parts = (self._parts(block, panel, _MOST_LINES - empty) for block in self.table.blocks)
        for height, rows in chain.from_iterable(parts):
            if body and lines + height > _MOST_LINES:
                yield lines, self._tabular(panel, head, body)
                lines, body = empty, []
            body += [r"\addlinespace", *rows] if body else rows
            lines += height
        yield lines, self._tabular(panel, head, body)

    def _parts(self, block: Block, panel: list[int], most: int) -> Iterator[tuple[int, list[str]]]:
        """A block's lines of LaTeX, in parts of at most so many lines of print, each below the heading."""
        heading = []
        if block.heading:
            wraps = latex.width(block.heading, self.size) * 1.05 > self.width
            kind = f"p{{{math.floor(self.width)}pt}}" if wraps else "l"
            words = latex.text(block.heading, 20 if wraps else None)
            heading = [rf"\multicolumn{{{len(panel) + 1}}}{{@{{}}{kind}@{{}}}}{{\emph{{{words}}}}} \\"]
        height, rows = 1, list(heading)
        for name, entries in block.rows:
            tall = self._lines_of(name)
            if height + tall > most and len(rows) > len(heading):
                yield height, rows
                height, rows = 1, list(heading)
            first = rf"\raggedright {latex.text(name, self._letters)}" if tall > 1 else latex.text(name)
            rows.append(" & ".join([first, *(entries[index].source() for index in panel)]) + r" \\")
            height += tall
        yield height, rows

    @property
    def _letters(self) -> int:
        """How many of the widest letters surely fit the names' column."""
        return max(2, int(self.names_width / latex.width("W", self.size)))

    def _lines_of(self, name: str) -> int:
        share = latex.width(name, self.size) / self.names_width
        return 1 if share <= 1 else math.ceil(1.2 * share)

    def _head(self, panel: list[int]) -> list[str]:
        columns = [self.table.columns[index] for index in panel]
        titles = [
            rf"\shortstack[l]{{{_LINE_END.join(map(latex.text, column.lines))}}}"
            if len(column.lines) > 1
            else latex.text(column.title)
            for column in columns
        ]
        last = " & ".join([latex.text(self.table.stub), *titles]) + r" \\"
        if not any(column.group for column in columns):
            return [last]
        heads, rules, start = [""], "", 2
        for group, members in groupby(column.group for column in columns):
            count = len(list(members))
            heads.append(rf"\multicolumn{{{count}}}{{c}}{{{latex.text(group)}}}")
            rules += rf"\cmidrule(lr){{{start}-{start + count - 1}}}" if group else ""
            start += count
        return [" & ".join(heads) + r" \\" + rules, last]

    def _tabular(self, panel: list[int], head: list[str], body: list[str]) -> str:
        names = f"p{{{math.floor(self.names_width)}pt}}" if self.wraps else "l"
        begin = rf"\begin{{tabular}}{{@{{}}{names}{self.table.align * len(panel)}@{{}}}}"
        return "\n".join([begin, r"\toprule", *head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])


def _column_widths(table: Table, size: int) -> list[float]:
    rows = [entries for block in table.blocks for _, entries in block.rows]
    return [
        max(*(latex.width(line, size) for line in column.lines), *(row[index].width(size) for row in rows))
        for index, column in enumerate(table.columns)
    ]


def _panel_width(table: Table, panel: list[int], widths: list[float], size: int, gap: float) -> float:
    """The room that a panel's figures take, with the gap before each column."""
    groups = groupby(panel, lambda index: table.columns[index].group)
    return sum(
        max(sum(widths[index] + gap for index in members), latex.width(group, size) + gap)
        for group, members in groups
    ) + (gap / 2 if any(column.group for column in table.columns) else 0)


def _ways_to_split(columns: Sequence[Column]) -> Iterator[list[list[int]]]:
    """The columns in one panel, then in two, and so on: each time between groups first, and then anywhere."""
    groups = [
        list(members) for _, members in groupby(range(len(columns)), lambda index: columns[index].group)
    ]
    for count in range(1, len(columns) + 1):
        if 1 < count <= len(groups):
            yield [
                [index for place in part for index in groups[place]]
                for part in np.array_split(range(len(groups)), count)
            ]
        yield [part.tolist() for part in np.array_split(range(len(columns)), count)]
