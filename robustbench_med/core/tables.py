"""Reads users' tables (label tables, predictions files) as they are saved, and writes CSV for them."""

import csv
import io
import json
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from robustbench_med.core.errors import listing
from robustbench_med.core.faults import FaultyFileError

IsHeader = Callable[[Sequence[str]], bool]

SUFFIXES = (".csv", ".tsv", ".tab", ".parquet", ".xlsx")
MAX_BYTES = 2**30
# The names of a column of image ids. A later tier counts only where no column is in an earlier one.
ID_TIERS = (
    (
        *("image_id", "id_code", "isic_id", "image", "image_name", "image_path"),
        *("file", "filename", "file_name", "path", "filepath", "file_path"),
    ),
    ("id",),
    ("img_id", "image_index", "img", "img_name"),
)
ID_NAMES = tuple(chain(*ID_TIERS))
# The ways in which people and spreadsheets write that a value is missing, in lower case.
PLACEHOLDERS = (
    *("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "unknown", "missing"),
    *("-", "?", "-1", "-1.0"),
)
NO_GROUPS = "none"  # as --group-column
_SEPARATORS = ",;\t|"
_FORMULA = r"'*[=+\-@\t\r]"  # how a cell begins that a spreadsheet would run
_HEADER_WITHIN = 30  # lines


def column_key(name: str) -> str:
    """The form in which column names are compared.

    Example:
        >>> column_key(" Image ID")
        'image_id'
    """
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def in_first_tier(columns: Iterable[str], tiers: Sequence[Sequence[str]]) -> list[str]:
    """The columns whose keys are in the first tier of names that has any of them.

    Example:
        >>> in_first_tier(["id", "age", "filename"], ID_TIERS)
        ['filename']
    """
    columns = list(columns)
    for tier in tiers:
        if any(column in tier for column in columns):
            return [column for column in columns if column in tier]
    return []


def is_group_column(key: str) -> bool:
    """Whether a column's key, such as `patient_id`, says that it holds lesions or patients."""
    return bool(re.fullmatch(r"pid|(group|lesion|patient|subject|case)_?(id|no\.?|nr\.?|num|number)?", key))


def is_missing(text: str, *, signed: bool = False) -> bool:
    """Whether a cell is empty or holds one of the `PLACEHOLDERS`.

    Args:
        text: the cell, in any letter case.
        signed: the column may hold negative numbers, so that −1 is a value.
    """
    if signed and plain_integer(text) == "-1":
        return False
    return not text or text.casefold() in PLACEHOLDERS


def known_values(values: Iterable[str], *, signed: bool = False) -> list[str]:
    """A column's values in lower case, with "" where one `is_missing`, so that `NA` is not one patient.

    Example:
        >>> known_values(["P1", "#N/A", "p1", "-1"])
        ['p1', '', 'p1', '']
    """
    return ["" if is_missing(value, signed=signed) else value.casefold() for value in values]


def are_row_numbers(ids: Sequence[str]) -> bool:
    """Whether image ids are just the numbers from 0, as the rows of a predictions file without ids get."""
    return set(ids) == set(map(str, range(len(ids))))


def check_filled(table: pd.DataFrame, column: str, path: Path) -> None:
    """Refuse a table that has empty cells in a column which needs a value in every row."""
    empty_rows = table.index[table[column] == ""].tolist()
    if empty_rows:
        raise FaultyFileError(
            f"{path}: '{column}' is empty in row {listing(empty_rows)}. Fill or delete those rows."
        )


def gist(name: str) -> object:
    """What is left of a name without its letter case, Unicode form, full stop or notation of a number."""
    text = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
    return float(text) if re.fullmatch(r"-?\d+(\.\d*)?(e[+-]?\d+)?", text) else text


def lookalikes(names: Iterable[str]) -> list[str]:
    """Names that differ only in letter case, Unicode form, a full stop or a number's notation.

    Example:
        >>> lookalikes(["Mel", "nv", "mel."])
        ['Mel', 'mel.']
    """
    gists = {name: gist(name) for name in names}
    uses = Counter(gists.values())
    return [name for name, key in gists.items() if uses[key] > 1]


def plain_integer(text: str) -> str:
    """`2` for the `2.0` or `2,0` that a spreadsheet makes of it; other text stays as it is."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", text)


def read_table(path: Path, is_header: IsHeader) -> pd.DataFrame:
    """The table with trimmed text in every cell, indexed by the row numbers that the user sees.

    Args:
        path: a CSV, Excel or Parquet file. Its empty rows, and its columns without a name, are dropped.
        is_header: tells whether a line's cells, as `column_key`s, could be the header. That finds the
            separator, the sheet, and a header below a title.
    """
    if not path.is_file():
        raise FaultyFileError(f"{path} is not a file. Check the path.")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise FaultyFileError(f"{path} is in a format that is not read. Save it as .xlsx or as CSV UTF-8.")
    _check_bytes(path.stat().st_size, path)
    read = {".parquet": _read_parquet, ".xlsx": _read_workbook}.get(path.suffix.lower(), _read_text)
    try:
        table = read(path, is_header)
    except UnicodeDecodeError as error:
        raise FaultyFileError(
            f"{path} is not UTF-8 text (byte {error.start}). Save it as CSV UTF-8."
        ) from error
    except (
        pd.errors.ParserError,
        pd.errors.EmptyDataError,
        csv.Error,
        pa.ArrowException,
        zipfile.BadZipFile,
        KeyError,
    ) as error:
        raise FaultyFileError(f"{path} cannot be read as a table: {str(error).strip()}") from error
    return _tidied(table, path)


def as_text(frame: pd.DataFrame, name: Path) -> pd.DataFrame:
    """A DataFrame as `read_table` would give it. `name` stands for it in messages.

    Example:
        >>> frame = pd.DataFrame({"age": [61, None], "labels": [["a"], []]})
        >>> as_text(frame, Path("table")).to_numpy().tolist()
        [['61.0', '["a"]'], ['', '[]']]
    """
    return _tidied(_cells_as_text(frame), name)


def _cells_as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Text in every cell, with rows counted from 1. An index that has a name becomes a column."""
    is_a_column = any(name is None or name in frame.columns for name in frame.index.names)
    table = frame.reset_index(drop=is_a_column).rename(columns=str)
    table.index += 1
    return table.astype(object).map(_cell_as_text).astype("string")


def _cell_as_text(value: Any) -> str:
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        entries = [entry.item() if isinstance(entry, np.generic) else entry for entry in value]
        return json.dumps(entries, ensure_ascii=False, default=str)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if pd.isna(value) else str(value)


def _tidied(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """A table of text without stray spaces, empty rows and columns that have no name."""
    table = table.rename(columns=str.strip)
    table = table.loc[:, table.columns != ""]
    repeated = [key for key, count in Counter(map(column_key, table.columns)).items() if count > 1]
    if repeated:
        fix = "It seems that it has no header: add one." if repeated[0].isdecimal() else "Keep one."
        raise FaultyFileError(f"{path} has more than one column named {listing(repeated)}. {fix}")
    table = table.apply(lambda column: column.str.strip())
    filled: pd.DataFrame = table[(table != "").any(axis=1)]
    if filled.empty:
        raise FaultyFileError(f"{path} has no rows below its header.")
    return filled


def numbers(
    column: "pd.Series[str]", path: Path, *, optional: bool = False, counts: bool = False
) -> NDArray[np.float64]:
    """A column of text as numbers. A comma is a decimal comma, and any other text is an error.

    Args:
        column: as `read_table` gives it.
        path: its file, for the message.
        optional: an empty cell is NaN, and no error.
        counts: the numbers are whole, so that a comma, point or space separates their thousands.
    """
    if counts:
        column = column.str.replace(r"[,. ](\d{3})", r"\1", regex=True)
    values = np.empty(len(column))
    for index, text in enumerate(column.tolist()):
        try:
            values[index] = float(text.replace(",", ".").replace("−", "-"))
        except ValueError:
            values[index] = np.nan
    may_be_nan = optional & (column == "").to_numpy(bool)
    bad = np.flatnonzero(np.isnan(values) & ~may_be_nan)
    if len(bad):
        raise FaultyFileError(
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
        raise FaultyFileError(f"{path} holds {size / 1e9:.1f} GB; the limit for a table is 1 GiB. Split it.")


def _fitness(row: Sequence[str], is_header: IsHeader) -> tuple[bool, int]:
    """How well a row suits as the header: whether `is_header` takes it, and then how many cells it has."""
    cells = [column_key(cell) for cell in row if cell.strip()]
    return len(cells) > 1 and is_header(cells), len(cells)


def _below_header(table: pd.DataFrame, above: int) -> pd.DataFrame:
    """Name the columns by the first row, and number the rows as in a file with `above` rows before it."""
    table = table.set_axis(range(above + 1, above + 1 + len(table)))
    return table.iloc[1:].set_axis(list(table.iloc[0]), axis=1)


def _read_workbook(path: Path, is_header: IsHeader) -> pd.DataFrame:
    with zipfile.ZipFile(path) as archive:
        _check_bytes(sum(member.file_size for member in archive.infolist()), path)
    sheets = pd.read_excel(path, None, header=None, dtype="string", keep_default_na=False, engine="openpyxl")
    tables, with_header = {}, []
    for name, cells in sheets.items():
        if not len(cells):
            continue
        sheet = cells.fillna("")
        fitness = [_fitness(row, is_header) for row in sheet.head(_HEADER_WITHIN).to_numpy().tolist()]
        above = fitness.index(max(fitness))
        tables[name] = _below_header(sheet.iloc[above:], above)
        has_header, _ = fitness[above]
        if has_header:
            with_header.append(name)
    fitting = with_header or list(tables)
    if len(fitting) != 1:
        raise FaultyFileError(
            f"{path} must have one sheet with the table; it has: {listing(fitting) or 'none'}."
        )
    return tables[fitting[0]]


def _read_parquet(path: Path, _: IsHeader) -> pd.DataFrame:
    metadata = pq.read_metadata(path)
    _check_bytes(8 * metadata.num_rows * metadata.num_columns, path)
    table = pd.read_parquet(path, dtype_backend="pyarrow")
    table = table.reset_index(drop=table.index.names == [None])
    table.index += 1
    for name, dtype in table.dtypes.items():
        if "list<" in str(dtype):
            table[name] = [_cell_as_text(cell) for cell in table[name]]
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
