"""--metadata: a second table, which is joined to the images by whichever column names them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.caveats import caveat
from robustbench_med.core.errors import InputError, listing, warn
from robustbench_med.core.faults import FaultyFileError
from robustbench_med.data.names import NameIndex, as_path
from robustbench_med.data.spec import Reading
from robustbench_med.data.tables.columns import group_columns, named_column, read_keyed

Columns = dict[str, list[str]]  # a value for each image, by the column's key
_IMAGE = " image"  # no column's key begins with a space


@dataclass(frozen=True)
class Metadata:
    """A table whose rows are matched to some images. An image may have several rows, or none."""

    path: Path
    table: pd.DataFrame
    id_column: str
    images: Sequence[str]
    image_of_row: "pd.Series[str]"  # "" for a row of none of the images

    @classmethod
    def read(cls, path: Path, images: Sequence[str], spec: Reading) -> "Metadata":
        """Read a table, and match its rows to `images`, which are paths or ids."""
        table = read_keyed(path, spec)
        id_column, matches = _column_that_names(images, table, path, spec)
        for row, fitting in zip(table.index, matches, strict=True):
            if len(fitting) > 1:
                raise FaultyFileError(
                    f"{path}, row {row} fits several images: {listing(fitting)}. Write their paths there."
                )
        image_of_row = [fitting[0] if fitting else "" for fitting in matches]
        return cls(path, table, id_column, images, pd.Series(image_of_row, table.index, dtype="string"))

    @property
    def missed(self) -> list[str]:
        """The images that have no row."""
        return sorted(set(self.images) - set(self.image_of_row))

    def attributes(self, *, keep_group_ids: bool = False) -> Columns:
        """Each image's value in every other column; "" where it has no row, or its rows disagree.

        Args:
            keep_group_ids: keep the column that names the images too, if it is one of lesions or patients.
        """
        by_image = self._other_columns(keep_group_ids).groupby(self.image_of_row)
        agreed = by_image.first().where(by_image.nunique() == 1, "").reindex(list(self.images), fill_value="")
        return {str(key): agreed[key].tolist() for key in agreed}

    def warn_of_differing_rows(self) -> None:
        """Say which images have rows that disagree."""
        is_matched = self.image_of_row != ""
        distinct = self.image_of_row[is_matched][~self.table[is_matched].duplicated()]
        repeated = distinct[distinct.duplicated()].unique()
        if len(repeated):
            warn(
                f"{self.path.name} has differing rows for {listing(repeated, 3)}. Where they differ, a value "
                "is unknown."
            )

    def groups(self, spec: Reading, are_needed: Callable[[], bool]) -> Columns:
        """Each image's lesions and patients. `are_needed` tells whether a table without any is a fault."""
        table = self._other_columns(keep_group_ids=True)
        groups = pd.DataFrame(group_columns(table, self.path, spec), table.index)
        if groups.columns.empty and spec.group_column != tables.NO_GROUPS and are_needed():
            if spec.group_column:
                named_column(list(table.columns), spec.group_column, self.path, "--group-column")
            raise InputError(
                f"{self.path} has no column of lesions or patients among {listing(table.columns, 20)}. "
                f"Name it, or say that there is {tables.NO_GROUPS}: --group-column NAME"
            )
        rows = groups.assign(**{_IMAGE: self.image_of_row})[self.image_of_row != ""].drop_duplicates()
        conflicts = rows.index[rows.duplicated(_IMAGE, keep=False)].tolist()
        if conflicts:
            raise FaultyFileError(
                f"{self.path} gives one image different groups in rows {listing(conflicts)}. Make them agree."
            )
        missed = self.missed
        if missed:
            caveat(
                f"{self.path.name} lacks {len(missed):,} of the {len(self.images):,} images, which may leak.",
                f"They are {listing(missed, 3)}.",
            )
        by_image = rows.set_index(_IMAGE).reindex(list(self.images), fill_value="")
        return {f"{key} of {self.path.name}": by_image[key].tolist() for key in by_image}

    def _other_columns(self, keep_group_ids: bool) -> pd.DataFrame:
        keeps_ids = keep_group_ids and tables.is_group_column(self.id_column)
        return self.table if keeps_ids else self.table.drop(columns=self.id_column)


def _column_that_names(
    images: Sequence[str], table: pd.DataFrame, path: Path, spec: Reading
) -> tuple[str, list[list[str]]]:
    """The column that names the most of the images, and the images that each of its rows fits."""
    index, stated = NameIndex(images), tables.column_key(spec.id_column or "")
    keys = [stated] if stated in table else list(table.columns)
    matches = {key: [index.like(as_path(name)) for name in table[key]] for key in keys}
    counts = {key: len(set().union(*matches[key])) for key in keys}
    most = max(counts.values())
    if not most:
        raise InputError(
            f"No column of {path} names the images, such as {images[0]}. Give one that does: --metadata TABLE"
        )
    best = [key for key in keys if counts[key] == most]
    best = [key for key in best if key in tables.ID_NAMES] or best
    if any(matches[key] != matches[best[0]] for key in best):
        raise InputError(
            f"{listing(best)} of {path} could all name the images. Choose: --id-column {best[0]}"
        )
    return best[0], matches[best[0]]
