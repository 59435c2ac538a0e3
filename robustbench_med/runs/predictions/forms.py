"""The columns of labels and scores in a predictions file, which differ between tasks."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy.special import expit

from robustbench_med.core import tables
from robustbench_med.core.arrays import Floats, Indices
from robustbench_med.core.caveats import caveat
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.data.tables.marks import marks_in, settled_blank
from robustbench_med.metrics.multi_label import UNKNOWN
from robustbench_med.metrics.probabilities import improper_rows, softmax
from robustbench_med.options.data import Blank
from robustbench_med.tasks import DEFAULT_TASK, MULTI_LABEL, Task

SCORE_COLUMN = re.compile(r"(?P<kind>prob|logit)[_ ](?P<name>.+)", re.IGNORECASE)
LABEL_COLUMN = re.compile(r"label[_ ](?P<name>.+)", re.IGNORECASE)  # of one finding
_BARE_SCORE = re.compile(r"(?P<kind>prob|logit)(ability)?(?P<name>)", re.IGNORECASE)
_NO_LOGITS = "The logits in {} look like probabilities. If they are, name the columns prob_<class>."
_FEWEST_TO_TELL = 20  # different values, for logits to be told from probabilities by their range


@dataclass(frozen=True)
class Scores:
    """A file's columns prob_<class> or logit_<class>."""

    classes: tuple[str, ...]
    values: Floats  # rows×classes
    are_logits: bool


class Form(ABC):
    """How a predictions file holds one task's labels and outputs."""

    task: ClassVar[Task]

    def completed(self, table: pd.DataFrame, path: Path) -> pd.DataFrame:
        """The table with any score columns that follow from the others."""
        return table

    def label_columns(self, table: pd.DataFrame) -> list[str]:
        """The columns of labels that are named after classes, and so keep their spelling."""
        return []

    def has_enough(self, table: pd.DataFrame, score_count: int, need_labels: bool) -> bool:
        """Whether a table has the columns that this task needs."""
        return True

    @abstractmethod
    def read(
        self, table: pd.DataFrame, scores: Scores, blank: Blank | None, path: Path
    ) -> tuple[Indices, Floats]:
        """Each row's labels, which are −1 where they are unknown, and its probabilities."""

    def classes_to_match(self, in_file: Sequence[str], in_data: Sequence[str]) -> Sequence[str]:
        """Those of a file's classes that the data must have too."""
        return in_file


class OneClassEach(Form):
    """A column `label`, and scores whose probabilities sum to 1."""

    task = DEFAULT_TASK

    def completed(self, table: pd.DataFrame, path: Path) -> pd.DataFrame:
        """A lone probability or logit is that of one of two classes, and gives the other's."""
        found = _matches(SCORE_COLUMN, table) or _matches(_BARE_SCORE, table)
        label_column = next((name for name in table.columns if tables.column_key(name) == "label"), None)
        if len(found) != 1 or label_column is None:
            return table
        (match,) = found
        column, kind, positive = match.string, match["kind"].lower(), match["name"] or "1"
        written = [tables.plain_integer(label) for label in table[label_column] if label]
        labels = {label.casefold(): label for label in written}
        negative = _other_class(positive, labels)
        if negative is None:
            raise InputError(
                f"{path} has the one column {column}, but the labels {listing(labels.values())}. Give two "
                f"classes, and name the column after the one that it is for, as in: "
                f"{kind}_{max(labels.values())}"
            )
        by_number = ", which the label 1 means," if "1" in labels and not positive.isdecimal() else ""
        note(f"{column} is taken for the class '{positive}'{by_number} against '{negative}'.")
        values = tables.numbers(table[column], path)
        if kind == "logit":
            _check_are_logits(values, path)
        scores = {negative: 1 - values if kind == "prob" else np.copysign(0, values), positive: values}
        classes = sorted(scores) if positive == "0" else list(scores)
        texts = {f"{kind}_{name}": list(map(repr, scores[name].tolist())) for name in classes}
        return table.drop(columns=column).assign(**texts)

    def has_enough(self, table: pd.DataFrame, score_count: int, need_labels: bool) -> bool:
        return score_count >= 2 and ("label" in table or not need_labels)

    def read(
        self, table: pd.DataFrame, scores: Scores, blank: Blank | None, path: Path
    ) -> tuple[Indices, Floats]:
        probabilities = _softmax(scores.values, path) if scores.are_logits else scores.values
        improper = improper_rows(probabilities)
        if len(improper):
            raise InputError(
                f"{path}: row {listing(table.index[improper])} is not probabilities from 0 to 1 that sum "
                f"to 1: {scores.values[improper[0]].tolist()}. Keep three decimals or more, and name "
                "logits logit_<class>."
            )
        if "label" not in table:
            return np.full(len(table), UNKNOWN), probabilities
        labels = _label_indices(table["label"], scores.classes, path)
        _say_if_ruled_out(probabilities[np.arange(len(labels)), labels], path)
        return labels, probabilities


class Findings(Form):
    """For each finding a column label_<class>, and a score with a sigmoid of its own."""

    task = MULTI_LABEL

    def label_columns(self, table: pd.DataFrame) -> list[str]:
        return [match.string for match in _matches(LABEL_COLUMN, table)]

    def read(
        self, table: pd.DataFrame, scores: Scores, blank: Blank | None, path: Path
    ) -> tuple[Indices, Floats]:
        if scores.are_logits:
            _check_are_logits(scores.values, path)
        risks = expit(scores.values) if scores.are_logits else scores.values
        improper = np.flatnonzero(~((risks >= 0) & (risks <= 1)).all(axis=1))
        if len(improper):
            raise InputError(
                f"{path}: row {listing(table.index[improper])} is not probabilities from 0 to 1. "
                "Name logits logit_<class>."
            )
        column_of = {match["name"].casefold(): match.string for match in _matches(LABEL_COLUMN, table)}
        if not column_of:
            return np.full(risks.shape, UNKNOWN), risks
        findings = [name.casefold() for name in scores.classes]
        unpaired = sorted(column_of.keys() ^ set(findings))
        if unpaired:
            raise InputError(
                f"{path} needs both label_<class> and prob_<class> for {listing(unpaired)}. "
                "Add or remove those."
            )
        texts = table[[column_of[finding] for finding in findings]].set_axis(list(scores.classes), axis=1)
        marks = texts.apply(marks_in)
        faulty_rows = table.index[marks.isna().any(axis=1)]
        if len(faulty_rows):
            raise InputError(f"{path}: a label in row {listing(faulty_rows)} is not 1, 0, -1 or blank.")
        if settled_blank(texts, scores.classes, blank, path) == "unknown":
            marks = marks.mask(texts == "", UNKNOWN)
        labels = marks.to_numpy(np.int64)
        _say_if_ruled_out(np.where(labels == 1, risks, 1 - risks)[labels != UNKNOWN], path)
        return labels, risks

    def classes_to_match(self, in_file: Sequence[str], in_data: Sequence[str]) -> list[str]:
        """A model may have outputs for findings that the data lacks."""
        return [name for name in in_file if name.casefold() in map(str.casefold, in_data)]


FORMS: dict[str, Form] = {form.task.name: form for form in (OneClassEach(), Findings())}


def form_of(table: pd.DataFrame, otherwise: Task) -> Form:
    """A table is of findings if it has label_<class> in place of `label`, and else of the given task."""
    has_findings = _matches(LABEL_COLUMN, table) and "label" not in map(tables.column_key, table.columns)
    return FORMS[MULTI_LABEL.name if has_findings else otherwise.name]


def score_columns(table: pd.DataFrame) -> list[re.Match[str]]:
    """The matches of `SCORE_COLUMN` among a table's columns."""
    return _matches(SCORE_COLUMN, table)


def _matches(pattern: re.Pattern[str], table: pd.DataFrame) -> list[re.Match[str]]:
    return list(filter(None, map(pattern.fullmatch, table.columns)))


def _other_class(positive: str, labels: dict[str, str]) -> str | None:
    """The second of two classes, from the distinct labels by their lower case; None if that is unclear."""
    if labels.keys() <= {"0", "1"}:
        return {"0": "1", "1": "0"}.get(positive, f"not {positive}")
    others = [label for key, label in labels.items() if key != positive.casefold()]
    return others[0] if len(others) == 1 else None


def _check_are_logits(values: Floats, path: Path) -> None:
    """Refuse logits of sigmoids that all lie from 0 to 1: such a model would say yes to every image."""
    if len(np.unique(values)) >= _FEWEST_TO_TELL and values.min() >= 0 and values.max() <= 1:
        raise InputError(_NO_LOGITS.format(path))


def _softmax(logits: Floats, path: Path) -> Floats:
    if not len(improper_rows(logits)):
        raise InputError(_NO_LOGITS.format(path))
    with np.errstate(invalid="ignore"):  # an infinite logit gives NaN, which the caller refuses by row
        return softmax(logits)


def _say_if_ruled_out(of_true_labels: Floats, path: Path) -> None:
    count = int((of_true_labels == 0).sum())
    if count:
        caveat(
            f"{path.name} gives {count:,} true labels a probability of exactly 0, which NLL counts as 36 "
            "each.",
            "If that is rounding, save the logits, or more digits.",
        )


def _label_indices(column: "pd.Series[str]", classes: Sequence[str], path: Path) -> Indices:
    """A label is a class's name or, failing that, its index."""
    by_name = {tables.plain_integer(name).casefold(): index for index, name in enumerate(classes)}
    by_index = {str(index): index for index in range(len(classes))}
    keys = {text: tables.plain_integer(text).casefold() for text in column.unique()}
    known = by_index | by_name
    strangers = [text for text, key in keys.items() if key not in known]
    if strangers:
        raise InputError(
            f"{path}, row {column.index[column == strangers[0]][0]}: the label '{strangers[0]}' is neither "
            f"one of the classes ({listing(classes)}) nor an index from 0 to {len(classes) - 1}."
        )
    if not set(keys.values()) <= set(by_name):
        if set(keys.values()) <= set(by_index):
            known = by_index  # with classes 1, 2, 3, a label 0 shows that 1 and 2 are indices too
        elif any(by_name.get(key, index) != index for key, index in by_index.items()):
            raise InputError(
                f"{path} mixes class names and indices, which mean different things for the classes "
                f"{listing(classes)}. Its labels are {listing(sorted(keys))}. Use names throughout."
            )
    return column.map({text: known[key] for text, key in keys.items()}).to_numpy(np.int64)


def holds_predictions(path: Path) -> bool:
    """Whether a table has a column of probabilities or logits, which a report's results.csv has not."""

    def has_scores(names: Iterable[str]) -> bool:
        return any(SCORE_COLUMN.fullmatch(name) or _BARE_SCORE.fullmatch(name) for name in names)

    return has_scores(
        tables.read_table(path, lambda cells: has_scores(cells) or "corruption" in cells).columns
    )
