"""Finds each image's lesion or patient where the labels' source does not say: in a table, or in its path."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.caveats import caveat
from robustbench_med.core.errors import InputError, listing, warn
from robustbench_med.core.groups import looks_like_bands, with_lesions_of_patients
from robustbench_med.core.tables import NO_GROUPS, PLACEHOLDERS
from robustbench_med.data.source import Source
from robustbench_med.data.spec import Reading
from robustbench_med.data.tables.columns import group_columns, load, named_column
from robustbench_med.data.tables.image_lookup import PathIndex, as_path
from robustbench_med.data.tables.unnamed_patients import patients_in_headers, with_unnamed_patients

Columns = dict[str, list[str]]


def with_groups(source: Source, spec: Reading) -> Source:
    """The source with the groups of --metadata and --group-pattern beside its own, and any unnamed ones."""
    paths, groups = source.paths or source.ids, dict(source.groups)
    if spec.metadata:
        is_needed = not (groups or patients_in_headers(source))
        found, attributes = _from_metadata(Path(spec.metadata), paths, spec, needed=is_needed)
        if "split" in attributes and source.splits is None:
            _refuse_unused_split(Path(spec.metadata), spec)
            source = replace(source, outdated=[*source.outdated, "the split in --metadata is not used"])
        groups, source = groups | found, replace(source, attributes={**attributes, **source.attributes})
    elif spec.group_column not in (None, NO_GROUPS) and not groups:
        raise InputError(f"{source.name} has no table with that --group-column. Name one: --metadata TABLE")
    if spec.group_pattern:
        groups["patient in the path"] = _from_pattern(spec.group_pattern, paths)
    known: dict[str, Sequence[str]] = {
        name: ["" if value in PLACEHOLDERS else value for value in values] for name, values in groups.items()
    }
    nested = with_lesions_of_patients(known)
    if spec.as_released and nested != groups:
        faults = {
            "a placeholder such as #N/A is one lesion or patient": known != groups,
            "two patients' lesions with one number are one lesion": nested != known,
        }
        return replace(source, groups=groups, outdated=[*source.outdated, *filter(faults.get, faults)])
    for name, values in nested.items():
        _warn_of_giant(name, values)
    return with_unnamed_patients(replace(source, groups=nested), spec)


def _refuse_unused_split(table: Path, spec: Reading) -> None:
    """A model that was trained on that split would be tested on its training images."""
    if not spec.by_revision_2:
        raise InputError(
            f"The column 'split' of {table.name} would not be used: only a label table's is. Put it into the "
            "label table, or rename it and give --metadata again."
        )


def _warn_of_giant(name: str, values: Sequence[str]) -> None:
    """Warn of one value that has far more images than the others, as a placeholder does."""
    sizes = Counter(filter(None, values)).most_common()
    if len(sizes) > 10 and sizes[0][1] > max(len(values) / 20, 5 * sizes[1][1]):
        caveat(
            f"{sizes[0][1]:,} images have the same {name}, and so are one group.",
            f"It is '{sizes[0][0]}'. If that means unknown, leave those cells empty.",
        )


def describe_groups(source: Source) -> str:
    known = [name for name, values in source.groups.items() if any(values)]
    if not known:
        return ""
    unknown = sum(not any(row) for row in zip(*source.groups.values(), strict=True))
    return f"Groups by {listing(known)}" + (f", unknown for {unknown:,} images." if unknown else ".")


def _from_pattern(pattern: str, paths: Sequence[str]) -> list[str]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"--group-pattern is no regular expression ({error}). Try: --group-pattern '(\\d+)_'"
        ) from error
    if not compiled.groups:
        raise InputError(f"--group-pattern needs brackets around the patient: --group-pattern '({pattern})'")
    found = [(match[1] or "").casefold() if (match := compiled.search(path)) else "" for path in paths]
    missed = [path for path, patient in zip(paths, found, strict=True) if not patient]
    if len(missed) == len(paths):
        raise InputError(
            f"The pattern fits no path, such as {paths[0]}. Give one that does: --group-pattern REGEX"
        )
    if missed:
        caveat(
            f"--group-pattern finds no patient for {len(missed):,} of {len(paths):,} images, which may leak.",
            f"They are {listing(missed, 3)}.",
        )
    if looks_like_bands(found):
        caveat(
            "--group-pattern finds only a few patients.", f"Are they {listing(sorted(set(found) - {''}))}?"
        )
    return found


def _from_metadata(
    path: Path, paths: Sequence[str], spec: Reading, *, needed: bool
) -> tuple[Columns, Columns]:
    """Each image's groups, and its attributes. One on which an image's rows disagree is unknown."""
    table = load(path, spec, labelled=False)
    column, images = _images_of_rows(table, path, paths, spec)
    table = table.drop(columns=[] if tables.is_group_column(column) else [column])
    groups = pd.DataFrame(group_columns(table, path, spec), table.index)
    if groups.columns.empty and needed and spec.group_column != NO_GROUPS:
        if spec.group_column:
            named_column(table, spec.group_column, path)
        raise InputError(
            f"{path} has no column of lesions or patients among {listing(table.columns, 20)}. "
            f"Name it, or say that there is {NO_GROUPS}: --group-column NAME"
        )

    rows = groups.assign(**{" image": images})[images != ""].drop_duplicates()
    if conflicts := rows.index[rows.duplicated(" image", keep=False)].tolist():
        raise InputError(
            f"{path} gives one image different groups in rows {listing(conflicts)}. Make them agree."
        )
    if missed := sorted(set(paths) - set(rows[" image"])):
        caveat(
            f"{path.name} lacks {len(missed):,} of the {len(paths):,} images, which may leak.",
            f"They are {listing(missed, 3)}.",
        )
    joined = rows.set_index(" image").reindex(list(paths), fill_value="")
    return {f"{name} of {path.name}": joined[name].tolist() for name in joined}, _agreed(table, images, paths)


def read_attributes(path: Path, paths: Sequence[str], spec: Reading) -> tuple[Columns, list[str]]:
    """A table's columns for these images, and the images that it lacks."""
    table = load(path, spec, labelled=False)
    column, images = _images_of_rows(table, path, paths, spec)
    if len(
        twice := images[images != ""][~table[images != ""].duplicated()].loc[lambda each: each.duplicated()]
    ):
        warn(
            f"{path.name} has differing rows for {listing(twice.unique(), 3)}. Where they differ, a value "
            f"is unknown."
        )
    return _agreed(table.drop(columns=column), images, paths), sorted(set(paths) - set(images))


def _agreed(table: pd.DataFrame, images: "pd.Series[str]", paths: Sequence[str]) -> Columns:
    by_image = table.groupby(images)
    agreed = by_image.first().where(by_image.nunique() == 1, "").reindex(list(paths), fill_value="")
    return {str(name): agreed[name].tolist() for name in agreed}


def _images_of_rows(
    table: pd.DataFrame, path: Path, paths: Sequence[str], spec: Reading
) -> tuple[str, "pd.Series[str]"]:
    """The column that names the most of the images, and each row's image; "" where it is none of them."""
    index, given = PathIndex(paths), tables.column_key(spec.id_column or "")
    fits = {
        name: [index.like(as_path(each)) for each in table[name]]
        for name in ([given] if given in table else table.columns)
    }
    counts = {name: len({each for found in own for each in found}) for name, own in fits.items()}
    best = [name for name, count in counts.items() if count == max(counts.values())]
    if not counts[best[0]]:
        raise InputError(
            f"No column of {path} names the images, such as {paths[0]}. Give one that does: --metadata TABLE"
        )
    best = [name for name in best if name in (*tables.ID_COLUMNS, "id")] or best
    if any(fits[name] != fits[best[0]] for name in best):
        raise InputError(
            f"{listing(best)} of {path} could all name the images. Choose: --id-column {best[0]}"
        )
    for row, found in zip(table.index, fits[best[0]], strict=True):
        if len(found) > 1:
            raise InputError(
                f"{path}, row {row} fits several images: {listing(found)}. Write their paths there."
            )
    return best[0], pd.Series(
        [found[0] if found else "" for found in fits[best[0]]], table.index, dtype="string"
    )
