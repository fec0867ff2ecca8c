"""The sheets of Excel and OpenDocument workbooks."""

import subprocess
import sys
from collections.abc import Iterator
from itertools import islice

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.ingest.readers.columns import HEAD_ROWS, Batch
from tensorthaw.ingest.readers.formats import Format, OpenFile
from tensorthaw.ingest.readers.headers import Numeral, find_layout, header
from tensorthaw.ingest.readers.opening import WORKBOOK, quoted

MAX_CELLS, _CELLS_A_BYTE = 5_000_000, 20
"""A sheet may span this many cells, empty ones too, and more for each byte of its file."""
_MEMORY, _MEMORY_A_BYTE = 300 * 2**20, 500
_TRIAL = """
import contextlib, io, sys
from python_calamine import CalamineError, CalamineWorkbook

with contextlib.suppress(ImportError, ValueError, OSError):
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[1]),) * 2)
with contextlib.suppress(CalamineError):
    book = CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read()))
    for title in sys.argv[2:] or book.sheet_names:
        row, column = book.get_sheet_by_name(title, load_merged_cells=False).end or (0, 0)
        print((row + 1) * (column + 1))
"""


def _read(file: OpenFile) -> Iterator[Batch]:
    from python_calamine import CalamineError, CalamineWorkbook

    wanted, sheet, name = file.wanted, file.options.sheet, file.name

    def rows(title: str) -> Iterator[list[str]]:
        # The rows start at the sheet's first, but the columns at the first that is filled.
        margin = [""] * (sheets[title].start or (0, 0))[1]
        for row in sheets[title].iter_rows() if sheets[title].start else ():
            if row.count("") == len(row):
                yield []
            else:
                yield margin + [cell if isinstance(cell, str) else _cell(cell) for cell in row]

    _check_size(file.content.read(), sheet, name)
    file.content.seek(0)
    try:
        book = CalamineWorkbook.from_filelike(file.content)
        listed = ", ".join(map(quoted, book.sheet_names))
        if sheet is not None and sheet not in book.sheet_names:
            raise ConfigError(f"{name} has no sheet {quoted(sheet)}. Its sheets are {listed}.")
        titles = [sheet] if sheet else book.sheet_names
        sheets = {title: book.get_sheet_by_name(title, load_merged_cells=False) for title in titles}
        heads = {title: list(islice(rows(title), HEAD_ROWS)) for title in titles}
        filled = [title for title, head in heads.items() if any(head)] or list(heads)[:1]
        fitting = [title for title in filled if header(heads[title], wanted) is not None] or filled
        if wanted.everything:
            fitting = [max(fitting, key=lambda title: sheets[title].height)]
        if len(fitting) > 1:
            raise DataError(f"{name} has the sheets {listed}. Set sheet to the one with the events.")
        table = find_layout(heads[fitting[0]], wanted, name)
        records = islice(enumerate(rows(fitting[0]), 1), table.skipped, None)
        yield from table.batches(records, typed=list(filter(wanted.is_numeric, table.places)))
    except CalamineError as error:
        raise DataError(f"{name} can't be read as a workbook: {error}") from None


def _check_size(content: bytes, sheet: str | None, name: str) -> None:
    """Refuse a small file that would fill the memory.

    The reader allocates a sheet's whole rectangle, which one far cell makes huge, and aborts if it can't. So
    it is first tried in a process of its own, with little memory.
    """
    memory, limit = _MEMORY + _MEMORY_A_BYTE * len(content), MAX_CELLS + _CELLS_A_BYTE * len(content)
    command = [sys.executable, "-P", "-c", _TRIAL, str(memory), *filter(None, [sheet])]
    trial = subprocess.run(command, input=content, capture_output=True, check=False)
    if b"memory" in trial.stderr.lower() or max(map(int, trial.stdout.split()), default=0) > limit:
        raise DataError(
            f"{name} has a sheet of over {limit:,} cells or {memory >> 20:,} MiB, empty cells included, "
            "the limit for a file of its size. Delete the rows and columns beyond the table, or save it as "
            "CSV."
        )
    if trial.returncode:
        raise DataError(f"{name} can't be read as a workbook. Save it again, or as CSV.")


def _cell(value: object) -> str:
    """A typed cell as a CSV file would have it. A spreadsheet keeps even whole numbers as floats."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return Numeral(int(value) if float(value).is_integer() else value)
    return str(value)


FORMAT = Format(lambda file: WORKBOOK.search(file.name), _read, binary=True)
