"""Makes one label table of several: the tables of the splits, or one of images with one of labels."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.caveats import caveat
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.data.source import split_named_in
from robustbench_med.data.spec import Reading
from robustbench_med.data.tables import columns

_NAMES_SOMETHING = re.compile(r"(.+_)?u?id|study|accession(_number)?")


def tables_of_splits(paths: Sequence[Path], spec: Reading) -> pd.DataFrame:
    """Tables with the same columns, one below the other, and with a column `split` from their names."""
    parts = [columns.read_as_written(path, spec) for path in paths]
    as_in_the_first = {tables.column_key(name): name for name in parts[0].columns}
    return pd.concat(
        part.rename(columns=lambda name: as_in_the_first[tables.column_key(name)])
        .set_axis([f"{row} of {path.name}" for row in part.index])
        .assign(split=split_named_in(path.stem))
        for path, part in zip(paths, parts, strict=True)
    )


def with_labels_of(metadata: Path, table: pd.DataFrame, path: Path, spec: Reading) -> pd.DataFrame:
    """A table of images with the columns of a second table, joined on the ids that both have.

    Args:
        metadata: the second table, which may have one row for a whole study.
        table: the first, as it is written.
        path: its file.
        spec: the user's options.
    """
    second = columns.read_as_written(metadata, spec)
    as_in_the_first = {tables.column_key(name): name for name in table.columns}
    second = second.rename(columns=lambda name: as_in_the_first.get(tables.column_key(name), name))
    shared = [name for name in table.columns if name in second]
    ids = [name for name in shared if _is_id(tables.column_key(name), spec)]
    if not ids:
        raise InputError(
            f"{path} has no labels, and no column of ids by which {metadata.name} could give them. It has "
            f"{listing(table.columns, 20)}, and the other has {listing(second.columns, 20)}. Name one alike."
        )
    second = second.drop(columns=[name for name in shared if name not in ids])
    labelled = second[(second[ids] != "").all(axis=1)].drop_duplicates().set_index(ids)
    is_labelled = table.set_index(ids).index.isin(labelled.index)
    if not is_labelled.all():
        problem = f"{metadata.name} has no labels for {(~is_labelled).sum():,} of the {len(table):,} images"
        evidence = f"By {listing(ids)}, it lacks row {listing(table.index[~is_labelled], 3)} of {path.name}."
        if not is_labelled.any():
            raise InputError(f"{problem}. {evidence}")
        if not spec.skip_unreadable:
            raise InputError(f"{problem}. {evidence} Add them, or leave them out: --skip-unreadable")
        caveat(f"{problem}, which are left out.", evidence)
    note(f"The labels of {path.name} are taken from {metadata.name}, by {listing(ids)}.")
    return table[is_labelled].join(labelled, on=ids)


def _is_id(key: str, spec: Reading) -> bool:
    is_named = key in (*tables.ID_NAMES, tables.column_key(spec.id_column or ""))
    return is_named or tables.is_group_column(key) or bool(_NAMES_SOMETHING.fullmatch(key))


def splits_of_studies(studies: "pd.Series[str]", path: Path, spec: Reading) -> "pd.Series[str] | None":
    """Each study's split, if a table beside `path` has their column and `split`, as in MIMIC-CXR."""
    found = {}
    for file in sorted(path.parent.glob("[!.~]*")):
        if file.suffix.lower() in tables.SUFFIXES and file != path:
            with suppress(InputError):  # an unreadable table that nobody has named
                table = columns.read_keyed(file, spec)
                if {studies.name, "split"} <= set(table.columns):
                    found[file.name] = table[[studies.name, "split"]]
    if not found:
        return None
    split_by_study = pd.concat(found.values()).drop_duplicates().set_index(studies.name)["split"]
    unclear = studies[~studies.isin(split_by_study.index.drop_duplicates(keep=False))]
    if len(unclear):
        raise InputError(
            f"{listing(found)} gives the studies of {path.name} a split, but none or several for "
            f"{listing(unclear, 3)}. Correct that, or put a column `split` into {path.name}."
        )
    note(f"The split is taken from {listing(found)}.")
    return studies.map(split_by_study[~split_by_study.index.duplicated()])
