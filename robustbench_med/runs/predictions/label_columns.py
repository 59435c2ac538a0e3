"""Finds the labels of predictions, in their own file or in a label table, and gives them the usual names."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.data.tables.columns import LABEL_TIERS
from robustbench_med.data.tables.marks import marks_in
from robustbench_med.metrics.probabilities import improper_rows
from robustbench_med.runs.predictions.score_columns import Scores, class_names, column_named

LABEL_COLUMN = re.compile(r"label[_ ](?P<name>.+)", re.IGNORECASE)  # of one finding
# The words of a column's name that do not say what its 1 means.
_NEUTRAL_WORDS = {
    *chain(*LABEL_TIERS),
    *("y", "gt", "true", "truth", "ground", "groundtruth", "actual", "reference", "ref", "gold", "standard"),
    *("outcome", "result", "status", "final", "binary", "targets", "id", "idx", "index", "finding"),
}
_NEGATIONS = {"no", "not", "non", "without", "free", "negative", "absent"}
_PROBABILITY_OF = re.compile(r"(p|proba|probability)_(?P<name>\D.*)")


@dataclass(frozen=True)
class Labels:
    """The labels of a file's rows, as text. With neither `single` nor `findings`, there are none.

    Attributes:
        path: the table that they are from.
        columns: their names there.
        single: each row's one class.
        findings: a column for each finding, under the finding's name.
    """

    path: Path
    columns: tuple[str, ...] = ()
    single: "pd.Series[str] | None" = None
    findings: pd.DataFrame | None = None


class LabelSource:
    """The table that has the labels.

    Args:
        table: with a row for each row of the predictions.
        path: its file.
        named: the user's --label-column.
        is_apart: it is a table of labels alone. In a predictions file, `class` may be the predicted one.
    """

    def __init__(self, table: pd.DataFrame, path: Path, named: str | None, *, is_apart: bool) -> None:
        self._table, self._path, self._is_apart = table, path, is_apart
        self._by_key = {tables.column_key(name): name for name in table.columns}
        is_one_name = tables.column_key(named or "") in self._by_key  # though it may hold a comma
        names = [] if not named else [named] if is_one_name else named.split(",")
        self._named = [column_named(table, name, path, "--label-column") for name in names]

    def possible_classes(self) -> set[str]:
        """The `column_key`s of all that a column of scores could be named after."""
        columns = self._named or self._columns_of_single_labels()
        names = [*self._named, *(self._table.columns if self._is_apart else ())]
        names += [match["name"] for match in map(LABEL_COLUMN.fullmatch, self._table.columns) if match]
        names += [label for column in columns for label in self._table[column].unique()]
        return set(map(tables.column_key, names)) - {""}

    def labels_for(self, scores: Scores) -> Labels:
        """The labels that these scores are to be held against."""
        if len(self._named) == 1:
            return self._of_one_column(self._named[0], scores)
        if self._named:
            names = class_names(self._named, set(map(tables.column_key, scores.classes)))
            return self._of_findings(dict(zip(names, self._named, strict=True)), scores)
        if "label" in self._by_key:
            return self._of_one_column(self._by_key["label"], scores)
        prefixed = {
            match["name"]: match.string for match in map(LABEL_COLUMN.fullmatch, self._table.columns) if match
        }
        if prefixed:
            return self._as_findings(prefixed)
        if not self._is_apart:
            return Labels(self._path)

        of_classes = {name: column for name in scores.classes if (column := self._column_of(name))}
        usual = self._columns_of_single_labels()
        if len(usual) == 1 and len(of_classes) < len(scores.classes):
            return self._of_one_column(usual[0], scores)
        if len(of_classes) == 1:
            return self._of_one_column(next(iter(of_classes.values())), scores)
        return self._of_findings(of_classes, scores) if of_classes else Labels(self._path)

    def _column_of(self, class_name: str) -> str | None:
        """The column that says whether an image has a class, if there is one."""
        key = tables.column_key(class_name)
        return self._by_key.get(f"label_{key}") or self._by_key.get(key)

    def _columns_of_single_labels(self) -> list[str]:
        tiers = [("label",), *(LABEL_TIERS if self._is_apart else ())]
        return [self._by_key[key] for key in tables.in_first_tier(self._by_key, tiers)]

    def _of_one_column(self, column: str, scores: Scores) -> Labels:
        """A column of classes, or one that is named after a class and says whether each image has it."""
        texts = self._table[column]
        its_class = next((name for name in scores.classes if self._column_of(name) == column), None)
        if its_class and marks_in(texts).notna().all():
            others = [name for name in scores.classes if name != its_class]
            has_unknowns = (texts == "").any() or {0, -1} <= set(marks_in(texts))
            if has_unknowns or len(others) > 1 or any(map(self._column_of, others)):
                return self._as_findings({its_class: column})
            other = others[0] if others else f"not {its_class}"
            return Labels(
                self._path, (column,), single=marks_in(texts).map({1: its_class, 0: other, -1: other})
            )
        tables.check_filled(self._table, column, self._path)
        first_class = scores.classes[0]
        is_named_after_it = f"_{tables.column_key(first_class)}_" in f"_{tables.column_key(column)}_"
        if (
            len(scores.classes) > 1
            and is_named_after_it
            and not first_class.isdecimal()
            and marks_in(texts).notna().all()
        ):
            raise InputError(
                f"A 1 in '{column}' of {self._path} may mean '{first_class}', or the class of that index, "
                f"'{scores.classes[1]}'. Say which outputs are for which label: --score-column 0=NAME,1=NAME"
            )
        labels = self._without_truth_values(texts, scores.classes)
        self._check_meaning_of_one(column, labels, scores)
        return Labels(self._path, (column,), single=labels)

    def _check_meaning_of_one(self, column: str, labels: "pd.Series[str]", scores: Scores) -> None:
        """Refuse to take a 1 under `malignant` for a class of another name, such as that of `prob_benign`."""
        values = {tables.plain_integer(label) for label in labels.unique()}
        if len(scores.classes) > 2 or not values <= {"-1", "0", "1"}:
            return
        in_name = _PROBABILITY_OF.fullmatch(tables.column_key(scores.columns[-1]))
        taken_for = scores.classes[-1] or (in_name["name"] if in_name else "")
        if not taken_for or any(name.lstrip("-").isdecimal() for name in scores.classes):
            return
        of_column, of_class = (set(tables.column_key(name).split("_")) for name in (column, taken_for))
        agree = of_class <= of_column and _NEGATIONS.isdisjoint(of_column - of_class)
        if agree or of_column <= _NEUTRAL_WORDS:
            return
        negative = "-1" if "-1" in values else "0"
        choices = [
            ",".join(f"{label}={name}" for label, name in zip(order, scores.columns, strict=False))
            for order in ((negative, "1"), ("1", negative))
        ]
        raise InputError(
            f"A 1 in '{column}' of {self._path} need not mean '{taken_for}', the class of "
            f"{scores.columns[-1]}. Say which label a higher value speaks for: "
            + ", or ".join(f"--score-column {shlex.quote(choice)}" for choice in choices)
        )

    def _without_truth_values(self, texts: "pd.Series[str]", classes: Sequence[str]) -> "pd.Series[str]":
        """True is the label 1 and False is 0, unless classes have those very names."""
        numbers = {"true": "1", "false": "0"}
        are_truth_values = {text.lower() for text in texts.unique()} <= numbers.keys()
        if not are_truth_values or any(name.lower() in numbers for name in classes):
            return texts
        if len(classes) > 1 and set(classes) != {"0", "1"}:
            raise InputError(
                f"The labels of {self._path} are True and False, and the classes are {listing(classes)}. Say "
                "which column is for which: --score-column True=NAME,False=NAME"
            )
        return texts.str.lower().map(numbers)

    def _of_findings(self, column_of: dict[str, str], scores: Scores) -> Labels:
        """Columns that are named after classes. They are findings, unless they are one-hot throughout."""
        marks = np.column_stack([marks_in(self._table[column]) for column in column_of.values()])
        is_one_hot = np.isin(marks, (0, 1)).all() and (marks.sum(axis=1) == 1).all()
        has_every_class = set(map(tables.column_key, column_of)) == set(
            map(tables.column_key, scores.classes)
        )
        suit_a_softmax = scores.kind == "logits" or not len(improper_rows(scores.values))
        if not (is_one_hot and has_every_class and suit_a_softmax):
            return self._as_findings(column_of)
        note(f"Each image has exactly one of {listing(column_of)}, so these are classes and no findings.")
        spelled = {tables.column_key(name): name for name in scores.classes}
        names = np.array([spelled[tables.column_key(name)] for name in column_of])
        single = pd.Series(names[marks.argmax(axis=1)], self._table.index, dtype="string")
        return Labels(self._path, tuple(column_of.values()), single=single)

    def _as_findings(self, column_of: dict[str, str]) -> Labels:
        columns = list(column_of.values())
        return Labels(
            self._path, tuple(columns), findings=self._table[columns].set_axis(list(column_of), axis=1)
        )
