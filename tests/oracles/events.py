"""Event logs the slow way: a dictionary of cells, and small files to try things on."""

import csv
import io
import secrets
import zipfile
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import tensorthaw as tt
from tensorthaw.ingest.staging import runs


def slice_start(moment, unit, timezone=None):
    """The start, in UTC, of the second, hour, day, week or month that holds a time in UTC."""
    local = moment.replace(tzinfo=UTC, microsecond=0).astimezone(ZoneInfo(timezone or "UTC"))
    if unit != "s":
        local = local.replace(minute=0, second=0)
    if unit in ("d", "w", "mo"):
        back = {"d": 0, "w": local.weekday(), "mo": local.day - 1}[unit]
        local = local.replace(hour=0, fold=0) - timedelta(days=back)
    return local.astimezone(UTC).replace(tzinfo=None)


def counted(rows, unit, timezone=None, undirected=False, self_loops=True):
    """The non-zero cells of rows (label, label, time, value)."""
    sums = Counter()
    for one, other, moment, value in rows:
        if self_loops or one != other:
            for ends in {(one, other), (other, one)} if undirected else [(one, other)]:
                sums[*ends, slice_start(moment, unit, timezone)] += value
    return {cell: value for cell, value in sums.items() if value}


def cells(x):
    """A tensor's non-zeros by their labels."""
    block = x.block()
    labels = [axis.take(indices).tolist() for axis, indices in zip(x.axes, block.coords, strict=True)]
    found = dict(zip(zip(*labels, strict=True), block.values.tolist(), strict=True))
    assert len(found) == len(block.values)
    return found


def saved(path, rows, header=("a", "b", "t", "v"), **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([header, *rows] if header else rows)
    return path


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def workbook(sheets):
    """The least that makes an .xlsx file. Numbers in the second column are formatted as dates."""

    def cell(value, column):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f'<c s="{int(column == 1)}"><v>{value}</v></c>'

    def sheet(rows):
        body = "".join(f"<row>{''.join(cell(v, k) for k, v in enumerate(row))}</row>" for row in rows)
        return f"<worksheet><sheetData>{body}</sheetData></worksheet>"

    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    link = f'<Relationship Id="{{}}" Type="{kinds}/{{}}" Target="{{}}"/>'.format
    links = "".join(link(name, "worksheet", f"worksheets/{name}.xml") for name in sheets)
    return zipped(
        {
            "_rels/.rels": f"<Relationships>{link('w', 'officeDocument', 'xl/workbook.xml')}</Relationships>",
            "xl/workbook.xml": f'<workbook xmlns:r="{kinds}"><sheets>{listed}</sheets></workbook>',
            "xl/_rels/workbook.xml.rels": f"<Relationships>{links}</Relationships>",
            "xl/styles.xml": '<styleSheet><cellXfs><xf/><xf numFmtId="14"/></cellXfs></styleSheet>',
            **{f"xl/worksheets/{name}.xml": sheet(rows) for name, rows in sheets.items()},
        }
    )


def from_text(folder, text, name="log.csv", **options):
    """Ingest a file with that content, by default its columns a and t, into a new store."""
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return tt.ingest_events(path, folder / secrets.token_hex(4), **{"modes": ["a"], "time": "t", **options})


def shrink(patch, entries):
    """Make every size of the ingest small, so that a few rows take the ways that a billion do."""
    tt.config(local_input_bytes=0)
    tt.config(piece_rows=entries)
    tt.config(run_rows=entries)
    patch.setattr(runs, "_ROWS_A_POINT", -(-entries // 512))
    tt.config(segment_entries=entries)
    tt.config(block_entries=5 * entries // 4)
    tt.config(chunk_entries=entries // 2)


def content(store):
    return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}


def day(number, hour=0):
    """That day of January 2020."""
    return datetime(2020, 1, number, hour)
