"""Reads users' tables (label tables, predictions files) as they are saved, and writes CSV for them."""

import csv
import io
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from robustbench_med.core.errors import InputError, listing

IsHeader = Callable[[Sequence[str]], bool]

SUFFIXES = (".csv", ".tsv", ".tab", ".parquet", ".xlsx")
MAX_BYTES = 2**30
ID_COLUMNS = (
    *("image_id", "id_code", "isic_id", "image", "image_name", "image_path"),
    *("file", "filename", "file_name", "path", "filepath", "file_path"),
)
# The names of a column of image ids. A later tier counts only where no column is in an earlier one.
ID_TIERS = (ID_COLUMNS, ("id",), ("img_id", "image_index", "img", "img_name"))
# Ways to write unknown, beyond those of `group_values`.
PLACEHOLDERS = ("#n/a", "<na>", "n.a.", "missing", "-1", "-1.0")
NO_GROUPS = "none"  # as --group-column
_SEPARATORS = ",;\t|"
_FORMULA = r"'*[=+\-@\t\r]"
_HEADER_WITHIN = 30  # lines


def column_key(name: str) -> str:
    """The form in which column names are compared: `Image ID` is `image_id`."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def is_group_column(key: str) -> bool:
    return bool(re.fullmatch(r"pid|(group|lesion|patient|subject|case)_?(id|no\.?|nr\.?|num|number)?", key))


def group_values(column: Iterable[str]) -> list[str]:
    """With "" where the group is not known, so that `NA` is not taken for one patient."""
    return [
        "" if value.lower() in ("na", "n/a", "nan", "null", "none", "unknown", "-", "?") else value
        for value in column
    ]


def are_row_numbers(ids: Sequence[str]) -> bool:
    """Whether image ids are just the numbers from 0, as the rows of a predictions file without ids get."""
    return set(ids) == set(map(str, range(len(ids))))


def known_values(values: Iterable[str]) -> list[str]:
    """Ids of lesions or patients in lower case, with "" for any of the usual ways to write unknown."""
    return ["" if value in PLACEHOLDERS else value for value in group_values(map(str.casefold, values))]


def gist(name: str) -> object:
    """What is left of a name without its letter case, Unicode form, full stop or notation of a number."""
    text = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
    return float(text) if re.fullmatch(r"-?\d+(\.\d*)?(e[+-]?\d+)?", text) else text


def lookalikes(names: Iterable[str]) -> list[str]:
    """Names that differ only in letter case, Unicode form, a full stop or a number's notation."""
    gists = {name: gist(name) for name in names}
    uses = Counter(gists.values())
    return [name for name, key in gists.items() if uses[key] > 1]


def plain_integer(text: str) -> str:
    """`2` for the `2.0` or `2,0` that a spreadsheet makes of it; other text stays as it is."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", text)


def read_table(path: Path, is_header: IsHeader) -> pd.DataFrame:
    """The table with trimmed text in every cell, indexed by the row numbers that the user sees.

    `is_header` gets a line's cells as `column_key`s. It finds the separator, and the header below a title.
    """
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is in a format that is not read. Save it as .xlsx or as CSV UTF-8.")
    _check_bytes(path.stat().st_size, path)
    read = {".parquet": _read_parquet, ".xlsx": _read_workbook}.get(path.suffix.lower(), _read_text)
    try:
        table = read(path, is_header)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as CSV UTF-8.") from error
    except (
        pd.errors.ParserError,
        pd.errors.EmptyDataError,
        csv.Error,
        pa.ArrowException,
        zipfile.BadZipFile,
        KeyError,
    ) as error:
        raise InputError(f"{path} cannot be read as a table: {str(error).strip()}") from error
    table = table.rename(columns=str.strip)
    table = table.loc[:, table.columns != ""]
    if repeated := [name for name, count in Counter(map(column_key, table.columns)).items() if count > 1]:
        raise InputError(f"{path} has more than one column named {listing(repeated)}. Keep one.")
    table = table.apply(lambda column: column.str.strip())
    filled: pd.DataFrame = table[(table != "").any(axis=1)]
    if filled.empty:
        raise InputError(f"{path} has no rows below its header.")
    return filled


def numbers(
    column: "pd.Series[str]", path: Path, *, optional: bool = False, counts: bool = False
) -> NDArray[np.float64]:
    """A comma is a decimal one, except between the thousands of `counts`. Empty is NaN if `optional`."""
    if counts:
        column = column.str.replace(r"[,. ](\d{3})", r"\1", regex=True)
    values = np.empty(len(column))
    for index, text in enumerate(column.tolist()):
        try:
            values[index] = float(text.replace(",", ".").replace("−", "-"))
        except ValueError:
            values[index] = np.nan
    if len(bad := np.flatnonzero(np.isnan(values) & ~(optional & (column == "").to_numpy(bool)))):
        raise InputError(
            f"{path}: {column.name} is not a number in row {listing(column.index[bad])}: "
            f"'{column.iloc[bad[0]]}'."
        )
    return values


def csv_bytes(table: pd.DataFrame) -> bytes:
    """A CSV file in which no text is a formula to a spreadsheet. `read_table` takes the guards off again."""

    def guard(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and re.match(_FORMULA, value) else value

    guarded = table.astype(object).map(guard).rename(columns=guard)
    return guarded.to_csv(index=False, lineterminator="\n").encode("utf-8-sig")


def _check_bytes(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds {size / 1e9:.1f} GB; the limit for a table is 1 GiB. Split it.")


def _fitness(row: Sequence[str], is_header: IsHeader) -> tuple[bool, int]:
    cells = [column_key(cell) for cell in row if cell.strip()]
    return len(cells) > 1 and is_header(cells), len(cells)


def _below_header(table: pd.DataFrame, above: int) -> pd.DataFrame:
    """Of cells whose first row is the header, with `above` rows before it in the file."""
    table = table.set_axis(range(above + 1, above + 1 + len(table)))
    return table.iloc[1:].set_axis(list(table.iloc[0]), axis=1)


def _read_workbook(path: Path, is_header: IsHeader) -> pd.DataFrame:
    with zipfile.ZipFile(path) as archive:
        _check_bytes(sum(member.file_size for member in archive.infolist()), path)
    sheets = pd.read_excel(path, None, header=None, dtype="string", keep_default_na=False, engine="openpyxl")
    found = {}
    for name, sheet in ((name, sheet.fillna("")) for name, sheet in sheets.items() if len(sheet)):
        fitness = [_fitness(row, is_header) for row in sheet.head(_HEADER_WITHIN).to_numpy().tolist()]
        above = fitness.index(max(fitness))
        found[name] = fitness[above][0], _below_header(sheet.iloc[above:], above)
    fitting = [name for name, (fits, _) in found.items() if fits] or list(found)
    if len(fitting) != 1:
        raise InputError(f"{path} must have one sheet with the table; it has: {listing(fitting) or 'none'}.")
    return found[fitting[0]][1]


def _read_parquet(path: Path, _: IsHeader) -> pd.DataFrame:
    metadata = pq.read_metadata(path)
    _check_bytes(8 * metadata.num_rows * metadata.num_columns, path)
    table = pd.read_parquet(path, dtype_backend="pyarrow")
    table = table.reset_index(drop=table.index.names == [None])
    table.index += 1
    return table.rename(columns=str).astype("string").fillna("")


def _read_text(path: Path, is_header: IsHeader) -> pd.DataFrame:
    text = path.read_text(encoding="utf-8-sig")
    lines = list(islice(io.StringIO(text), _HEADER_WITHIN))

    def fitness(candidate: tuple[int, str]) -> tuple[bool, int, int]:
        number, separator = candidate
        row = next(csv.reader([lines[number]], delimiter=separator, skipinitialspace=True), [])
        return *_fitness(row, is_header), -number

    candidates = [(number, separator) for number in range(len(lines)) for separator in _SEPARATORS]
    above, separator = max(candidates, key=fitness, default=(0, ","))
    table = pd.read_csv(
        io.StringIO(text),
        sep=separator,
        skiprows=above,
        header=None,  # so that a row longer than the header is an error, not an index
        dtype="string",
        keep_default_na=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    ).fillna("")
    return _below_header(table.replace(f"^'({_FORMULA})", r"\1", regex=True), above)
