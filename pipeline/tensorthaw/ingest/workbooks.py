"""The sheets of Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import IO

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.ingest.columns import HEAD_ROWS, Batch, Numeral, Wanted, header, layout
from tensorthaw.ingest.text import quoted

MAX_EMPTY_CELLS = 5_000_000
"""The reader holds a sheet as one rectangle, of up to this many cells and `_SPARSEST` for each full one."""
_SPARSEST = 20
MAX_EXPANSION, _SMALL = 100, 2**26
_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?(?<=\s)r=["\']([A-Za-z]{1,7})(\d{1,12})["\'][^>]*(?<!/)>')


def read_workbook(file: IO[bytes], wanted: Wanted, sheet: str | None, name: str) -> Iterator[Batch]:
    from python_calamine import CalamineError, CalamineWorkbook

    def rows(title: str) -> Iterator[list[str]]:
        # The rows start at the sheet's first, but the columns at the first that is filled.
        margin = [""] * (sheets[title].start or (0, 0))[1]
        for row in sheets[title].iter_rows() if sheets[title].start else ():
            yield margin + [cell if isinstance(cell, str) else _cell(cell) for cell in row]

    try:
        _check_size(file, name)
        book = CalamineWorkbook.from_filelike(file)
        listed = ", ".join(map(quoted, book.sheet_names))
        if sheet is not None and sheet not in book.sheet_names:
            raise ConfigError(f"{name} has no sheet {quoted(sheet)}. Its sheets are {listed}.")
        titles = [sheet] if sheet else book.sheet_names
        sheets = {title: book.get_sheet_by_name(title, load_merged_cells=False) for title in titles}
        heads = {title: list(islice(rows(title), HEAD_ROWS)) for title in titles}
        filled = [title for title, head in heads.items() if head] or list(heads)[:1]
        fitting = [title for title in filled if header(heads[title], wanted) is not None] or filled
        if wanted.everything:
            fitting = [max(fitting, key=lambda title: sheets[title].height)]
        if len(fitting) > 1:
            raise DataError(f"{name} has the sheets {listed}. Set sheet to the one with the events.")
        table = layout(heads[fitting[0]], wanted, name)
        records = islice(enumerate(rows(fitting[0]), 1), table.skipped, None)
        yield from table.batches(records, typed=list(filter(wanted.is_numeric, table.places)))
    except (CalamineError, zipfile.BadZipFile) as error:
        raise DataError(f"{name} can't be read as a workbook: {error}") from None


def _check_size(file: IO[bytes], name: str) -> None:
    """Refuse a small file that would fill the memory, before the reader tries."""
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            size, packed = (
                sum(each.file_size for each in members),
                sum(each.compress_size for each in members),
            )
            if size > max(_SMALL, MAX_EXPANSION * packed):
                raise DataError(
                    f"{name} unpacks to {size:,} bytes, over the limit of {MAX_EXPANSION} times its size. "
                    "Save the sheet as CSV."
                )
            for member in members:
                if member.filename.endswith(".xml") and "sheets/" in member.filename:
                    with archive.open(member) as xml:
                        _check_extent(*_xlsx_extent(xml), name)
    file.seek(0)


def _xlsx_extent(xml: IO[bytes]) -> tuple[int, int, int]:
    """A sheet's last row and column, and its count of cells. One that has only a style doesn't count."""
    rows, count, rest = 0, 0, b""
    columns = {b"A"}
    while chunk := xml.read(2**20):
        data, opening, tail = (rest + chunk).rpartition(b"<")
        rest = opening + tail[: 2**12]
        if cells := _CELL.findall(data):
            letters, numbers = zip(*cells, strict=True)
            columns.update(letters)
            rows, count = max(rows, *map(int, set(numbers))), count + len(cells)
    places = (sum((code % 32) * 26**k for k, code in enumerate(reversed(each))) for each in columns)
    return rows, max(places), count


def _check_extent(rows: int, columns: int, filled: int, name: str) -> None:
    if rows * columns > MAX_EMPTY_CELLS + _SPARSEST * filled:
        raise DataError(
            f"{name} has a sheet that reaches to row {rows:,} and column {columns:,} with only {filled:,} "
            f"cells filled. The limit is {MAX_EMPTY_CELLS:,} empty cells. Delete the rows and columns beyond "
            "the table, or save it as CSV."
        )


def _cell(value: object) -> str:
    """A typed cell as a CSV file would have it. A spreadsheet keeps even whole numbers as floats."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return Numeral(int(value) if float(value).is_integer() else value)
    return str(value)
