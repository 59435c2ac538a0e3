"""--consensus: one label for an image that has a row for each reader, or for each box that a reader drew."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from robustbench_med.core.caveats import caveat
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.faults import FaultyFileError
from robustbench_med.data.spec import Reading
from robustbench_med.data.tables.columns import is_reader_column
from robustbench_med.data.tables.locate import LONG_FORM
from robustbench_med.data.tables.marks import marks_in
from robustbench_med.options.data import Consensus

Opinions = Sequence[Sequence[str]]  # of one image: for each reader, the labels in that reader's rows
Agree = Callable[[Opinions, Consensus, Reading], str | None]  # see `TargetReader.consensus`

_RULES = {"majority": "most of the", "any": "any of the", "all": "all the"}
_YES_AND_NO = {"yes": "1", "no": "0", "present": "1", "absent": "0", "positive": "1", "negative": "0"}


def with_consensus(
    rows: pd.DataFrame,
    row_numbers: pd.Index,
    image_of_row: "pd.Series[str]",
    label_column: str,
    agree: Agree,
    path: Path,
    spec: Reading,
) -> "pd.Series[str] | None":
    """Each row's label, made equal for all the rows of one image; None if they are equal already.

    The rule is --consensus or, where a column names the readers, their majority. An image that is left out
    has NA.

    Args:
        rows: the table, under its columns' keys.
        row_numbers: each row's number, as the user sees it.
        image_of_row: each row's image.
        label_column: the key of its labels.
        agree: the task's way to make one label of several readers'.
        path: of the table, for messages.
        spec: the user's options.
    """
    labels = rows[label_column]
    is_disputed = labels.groupby(image_of_row).transform("nunique") > 1
    if not is_disputed.any():
        return None
    reader_column = next(filter(is_reader_column, rows.columns), None)
    _refuse_long_form(rows, image_of_row, label_column, reader_column, path)
    stated = spec.consensus or (spec.trained.consensus if spec.trained else None)
    if not (stated or reader_column):
        raise InputError(
            f"{path} gives the same image another label in rows {listing(row_numbers[is_disputed])} "
            f"({listing(image_of_row[is_disputed].unique(), 3)}). Make those rows agree, or say how to unite "
            "them: --consensus majority if each is another reader's, or --consensus any if each is a finding"
        )
    rule, spec = stated or "majority", spec.replace(consensus=stated)
    readers = rows[reader_column].tolist() if reader_column else list(map(str, range(len(rows))))
    if "" in readers:
        raise FaultyFileError(f"{path}: '{reader_column}' is empty in row {row_numbers[readers.index('')]}.")

    opinions: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for image, reader, label, differs in zip(image_of_row, readers, labels, is_disputed, strict=True):
        if differs:
            opinions[image][reader].append(label)
    agreed = {}
    for image, by_reader in opinions.items():
        try:
            agreed[image] = agree(list(by_reader.values()), rule, spec)
        except InputError as error:
            where = f"{path}, rows {listing(row_numbers[image_of_row == image])} ({image})"
            raise InputError(f"{where}: {error}") from error

    total = image_of_row.nunique()
    caveat(
        f"{len(agreed):,} of {total:,} images have rows with different labels. A label counts if "
        f"{_RULES[rule]} readers give it.",
        "" if stated else f"The readers are in '{reader_column}'. --consensus chooses another rule.",
    )
    left_out = [image for image, label in agreed.items() if label is None]
    if left_out:
        caveat(
            f"Left out {len(left_out):,} of {total:,} images, on whose class the readers reach no consensus. "
            "Those are hard cases, so that flatters results.",
            f"They are {listing(left_out, 3)}.",
        )
    return labels.mask(is_disputed, image_of_row.map(agreed))


def _refuse_long_form(
    rows: pd.DataFrame,
    image_of_row: "pd.Series[str]",
    label_column: str,
    reader_column: str | None,
    path: Path,
) -> None:
    """Refuse a table in which one column names a finding, and another says whether the image has it."""
    of_one_reader = [image_of_row, rows[reader_column]] if reader_column else [image_of_row]
    varying = [key for key in rows.columns if rows[key].groupby(of_one_reader).nunique().max() > 1]
    is_answer = {key: marks_in(rows[key].str.lower().replace(_YES_AND_NO)).notna().all() for key in varying}
    for answers in filter(is_answer.__getitem__, varying):
        for names in (key for key in varying if not is_answer[key]):
            # A column of 0 and 1 that follows from the name is just the name's number.
            is_its_number = rows[answers].groupby(rows[names]).nunique().max() == 1
            is_for_every_image = image_of_row.groupby(rows[names]).nunique().min() == image_of_row.nunique()
            is_long = names == label_column or (answers == label_column and is_for_every_image)
            if is_long and (is_for_every_image or not is_its_number):
                raise InputError(
                    f"{path} has a row for each image and finding: '{names}' names the finding, and "
                    f"'{answers}' says whether it is there. {LONG_FORM}"
                )
