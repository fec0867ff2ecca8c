"""The one list of ingest options. Job files and command-line flags derive from it."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from tensorthaw.errors import ConfigError
from tensorthaw.options import Options

MAX_MODES = 32
SERIES = "(series)"
"""The mode of a log that has none. Its one label says what is added up."""
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")
SPARSE_FILES = tuple(f".tns{ending}" for ending in ("", *COMPRESSIONS))
# What follows a format's extension, such as ".2" or "-20240301", comes of rotation.
_EXTENSION = re.compile(
    r"(?<=.)\.(csv|tsv|txt|dat|log|(nd)?jsonl?|parquet|xls[xmb]?|ods|tns)([._-][\d._-]*\d)?$", re.IGNORECASE
)


def _as_columns(names: Any) -> Any:
    """One column, none, or any sequence of them."""
    return [names] if isinstance(names, str | int) else [] if names is None else names


def _or_series(modes: Any) -> Any:
    modes = _as_columns(modes)
    return [SERIES] if isinstance(modes, list | tuple) and not modes else modes


def _path(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def _as_name_table(names: Any) -> Any:
    if isinstance(names, dict) and "table" not in names:
        raise ConfigError('names needs a file of ids and names for each mode, as in {"area": "areas.csv"}.')
    return {"table": names} if isinstance(names, str | os.PathLike) else names


def _as_text(moment: Any) -> Any:
    """YAML and Python hand over dates as objects."""
    return str(moment) if isinstance(moment, date) or hasattr(moment, "dtype") else moment


def _cells(values: Any) -> Any:
    """One value or several, as a file would have them. YAML and Python hand over other types."""
    listed = values if isinstance(values, list | tuple | set) else [values]
    texts = [
        str(cell).lower() if isinstance(cell, bool) else "" if cell is None else _as_text(cell)
        for cell in listed
    ]
    return sorted(texts, key=str)


def _as_condition(condition: Any) -> Any:
    for test in condition.keys() - Condition.model_fields.keys() if isinstance(condition, dict) else ():
        raise ConfigError(f'where has no test "{test}". Use only, without, min or max.')
    return condition if isinstance(condition, dict | Condition) else {"only": _cells(condition)}


def _unwrap_single(counts: Any) -> Any:
    """The command line hands over one number as a list."""
    return counts[0] if isinstance(counts, list) and len(counts) == 1 else counts


Cells = Annotated[list[str], BeforeValidator(_cells)]
Count = Annotated[int, Field(ge=1)]
Counts = Annotated[Count | dict[str, Count] | None, BeforeValidator(_unwrap_single)]
Columns = Annotated[list[str], BeforeValidator(_as_columns)]
Moment = Annotated[str | None, BeforeValidator(_as_text)]
Bound = Annotated[
    float | Annotated[str, Field(pattern=r"^\d{4}-\d\d")] | None,
    Field(union_mode="left_to_right"),
    BeforeValidator(_as_text),
]
Step = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Condition(Options):
    """What a cell of one column must be. Values are compared as labels, and bounds as numbers or times."""

    model_config = ConfigDict(allow_inf_nan=False)

    only: Cells | None = Field(None, description="Keep the rows with one of these values.")
    without: Cells = Field(default_factory=list, description="Leave out the rows with one of these values.")
    min: Bound = Field(None, description="Keep the rows with a number or a time of at least this.")
    max: Bound = Field(None, description="Keep the rows with a number or a time of at most this.")

    @property
    def bound_type(self) -> type | None:
        """float for numbers, and str for times."""
        return next((type(bound) for bound in (self.min, self.max) if bound is not None), None)

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.max is not None and type(self.max) is not self.bound_type:
            raise ConfigError(f"min is {self.min!r} and max is {self.max!r}. Give two numbers or two times.")
        return self


class NameTable(Options):
    """A file that gives the ids of a mode their names."""

    table: Annotated[str, BeforeValidator(_path)] = Field(description="The file, which has a row an id.")
    id: str | None = Field(None, description="Its column of ids. Default: the first.")
    name: str | None = Field(None, description="Its column of names. Default: the second.")


class Pooling(NamedTuple):
    """Which labels of a mode keep a slice of their own."""

    min_count: int | None
    top: int | None


class EventOptions(Options):
    """How the rows of an event log become a tensor."""

    modes: Annotated[list[str], BeforeValidator(_or_series)] = Field(
        default_factory=lambda: [SERIES],
        max_length=MAX_MODES,
        description='The columns that label an event, one a mode. Without a header they are "0", "1", ... '
        "Default: none, for a single series.",
    )
    time: Columns = Field(
        default_factory=list,
        max_length=3,
        description="The time column, or up to three that spell the time in turn, such as date,hour,minute. "
        "Default: none, for a log with no time.",
    )
    resolution: str | None = Field(
        None,
        description='The length of a time slice, such as "15min" or "1d". Default: the data\'s own step.',
    )
    value: str | None = Field(None, description="A column of numbers to add up. Default: count the rows.")
    timezone: str | None = Field(
        None,
        description='The zone, such as "America/Chicago", of times without an offset and of days and months.',
    )
    time_format: str | None = Field(
        None,
        description='A pattern such as "%d/%m/%Y %H:%M", or for numbers epoch_s, epoch_ms, epoch_us, '
        "epoch_ns, excel, compact or offset. Default: settled from the data.",
    )
    year: int | None = Field(
        None,
        ge=1000,
        le=9998,
        description="For times that lack their year, the first event's. Default: from the files' dates.",
    )
    aliases: dict[str, Columns] = Field(
        default_factory=dict, description="Other names that a column has in some files: starttime=started_at."
    )
    optional: Columns = Field(
        default_factory=list, description="Columns that some files lack. Their cells are then empty."
    )
    file_column: str | None = Field(
        None, description="Add a column of this name that holds each file's name, without its extension."
    )
    names: dict[str, Annotated[NameTable, BeforeValidator(_as_name_table)]] = Field(
        default_factory=dict,
        description="For a mode of ids, a table of ids and names for the results to show: area=areas.csv.",
    )
    format: Literal["csv", "json", "zeek", "iis", "apache", "nginx", "syslog"] | None = Field(
        None, description="The format of text files. Default: known from their first lines."
    )
    pattern: str | None = Field(
        None, description="A regular expression for a line of text. Its named groups are the columns."
    )
    separator: str | None = Field(
        None,
        min_length=1,
        description='What stands between the cells of text, such as "::". Default: from the first lines.',
    )
    encoding: str | None = Field(None, description='The text encoding, such as "cp1252". Default: UTF-8.')
    decimal: Literal[".", ","] | None = Field(
        None, description="The decimal mark of numbers. Default: settled from the data."
    )
    sheet: str | None = Field(None, description="The sheet of a workbook. Default: the one with the columns.")
    start: Moment = Field(None, description='Leave out events before this time, such as "1998-01-01".')
    end: Moment = Field(None, description="Leave out events at this time and later.")
    where: dict[str, Annotated[Condition, BeforeValidator(_as_condition)]] = Field(
        default_factory=dict,
        description="Keep the rows whose column has one of some values, or meets only, without, min and max.",
    )
    min_count: Counts = Field(
        None, description='Pool the labels that fewer rows name as "(other)": one number, or one a mode.'
    )
    top: Counts = Field(
        None,
        description='Pool all but this many of the commonest labels as "(other)": one number, or one a mode.',
    )
    shared_labels: bool | list[str] = Field(
        False, description="Give the first two modes, or the listed ones, one set of labels."
    )
    undirected: bool = Field(
        False, description="Count each link in both directions. The two modes then share their labels."
    )
    self_loops: bool = Field(True, description="Keep the rows that link a label to itself.")
    ordered: dict[str, Step | None] | Columns = Field(
        default_factory=dict,
        description="Modes that hold numbers, each with the width of a slice, or only their names.",
    )
    max_rejected: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The share of a file's rows that may be unreadable and set aside. Default: 0.0005, or "
        "a few rows of a small file.",
    )
    append: bool = Field(
        False,
        description="Add to the events that the store holds. In a job: keep them after a change of input.",
    )
    overwrite: bool = Field(False, description="Drop the stored events that are in none of these files.")
    on_conflict: Literal["stop", "add", "replace"] = Field(
        "stop",
        description="What a file does that neither continues nor corrects the events that it overlaps.",
    )

    @classmethod
    def of(cls, **options: Any) -> Self:
        """Check options given in Python."""
        return cls.check(**options)

    @property
    def columns(self) -> list[str]:
        """Every column to read from a file, each once, time first."""
        wanted = dict.fromkeys([*self.time, *self.modes, *self.numeric, *self.where])
        return [name for name in wanted if name not in (SERIES, self.file_column)]

    def for_new_events(self, masks: Mapping[str, Any]) -> dict[str, Any]:
        """As JSON, those that read later events of the same log. They have no path, and no end of time.

        `masks` stand for the options that a job takes from the environment, which may be secrets.
        """
        of_the_store = {"end", "min_count", "top", "names", "append", "overwrite", "on_conflict"}
        given = self.model_dump(mode="json", include=EventOptions.model_fields.keys() - of_the_store)
        return {name: masks.get(name, value) for name, value in given.items()}

    def file_label(self, path: str) -> str | None:
        """What `file_column` holds for that file. Rotating or compressing the file doesn't change it."""
        if self.file_column is None:
            return None
        name = os.path.basename(re.sub(r"#[0-9a-f]{12}$", "", path))
        stem, ending = os.path.splitext(name)
        name, has_extension = _EXTENSION.subn("", stem if ending.lower() in COMPRESSIONS else name)
        return name if has_extension else re.sub(r"^(?!\d+\.)([^.]+)\.\d+$", r"\1", name)

    @property
    def quantities(self) -> list[str]:
        """The columns whose cells are read as numbers."""
        bounded = (name for name, condition in self.where.items() if condition.bound_type is float)
        return list(dict.fromkeys([*self.numeric, *bounded]))

    @property
    def numeric(self) -> list[str]:
        """The columns that must hold numbers."""
        return list(dict.fromkeys([*self.steps, *([] if self.value is None else [self.value])]))

    @property
    def in_seconds(self) -> bool:
        """Whether slices are known to be whole seconds."""
        from tensorthaw.resolution import Resolution

        given = self.resolution
        return bool(given and (given.isdecimal() or Resolution.parse(given).nanoseconds % 10**9 == 0))

    def pooling(self, mode: str) -> Pooling | None:
        """How a mode with labels pools the rare ones, if it does. Modes that share labels pool them alike."""
        names = self.shared if mode in self.shared else [mode]
        limits = [
            next((given[name] for name in names if name in given), None) if isinstance(given, dict) else given
            for given in (self.min_count, self.top)
        ]
        return Pooling(*limits) if any(limits) else None

    @property
    def steps(self) -> dict[str, float | None]:
        """The ordered modes, each with its step if one is given."""
        return self.ordered if isinstance(self.ordered, dict) else dict.fromkeys(self.ordered)

    @property
    def ends(self) -> list[str]:
        """The modes that are the ends of a link."""
        return self.shared_labels if isinstance(self.shared_labels, list) else self.modes[:2]

    @property
    def shared(self) -> list[str]:
        """The modes that have one set of labels."""
        return self.ends if self.shared_labels or self.undirected else []

    @model_validator(mode="after")
    def _check_modes(self) -> Self:
        if len({*self.modes, "time"}) <= len(self.modes):
            raise ConfigError(f'modes is {self.modes}, but each must differ from the others and from "time".')
        for option, names in (("ordered", list(self.steps)), ("shared_labels", self.ends)):
            for name in set(names).difference(self.modes):
                raise ConfigError(f'{option} names "{name}", which is not among the modes {self.modes}.')
        for option, counts in (("min_count", self.min_count), ("top", self.top)):
            for name in counts if isinstance(counts, dict) else ():
                if name not in self.modes or name in self.steps:
                    raise ConfigError(f'{option} names "{name}", which is not a mode with labels.')
            if isinstance(counts, dict) and len({counts[name] for name in self.shared if name in counts}) > 1:
                raise ConfigError(f"{self.shared} share their labels, so {option} must be the same for them.")
        if self.shared or not self.self_loops:
            count = len(set(self.ends))
            if count < max(2, len(self.ends)) or (count > 2 and (self.undirected or not self.self_loops)):
                raise ConfigError(f"A link has two different modes for its ends, not {self.ends}.")
            if set(self.ends) & set(self.steps):
                raise ConfigError(f"{self.ends} are the ends of a link, so they can't be ordered modes.")
        return self

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if not self.time:
            if len(self.modes) < 2:
                raise ConfigError("Events need a time, or at least two modes. Set time and modes.")
            for option in ("resolution", "timezone", "time_format", "year", "start", "end"):
                if getattr(self, option) is not None:
                    raise ConfigError(f"{option} is set, but time is not. Set time to the column of times.")
        if not self.columns:
            raise ConfigError("No column of the files is named. Set modes, time or value.")
        if self.file_column not in (None, *self.modes, *self.time, *self.where):
            raise ConfigError(f'file_column is "{self.file_column}", but nothing uses it. Add it to modes.')
        for option, names in (("aliases", self.aliases), ("optional", self.optional)):
            for name in set(names).difference(self.columns):
                raise ConfigError(f'{option} names "{name}", which is not among the columns {self.columns}.')
        for name in self.names:
            if name not in self.modes or name in self.steps:
                raise ConfigError(f'names has a table for "{name}", which is not a mode with labels.')
        if len({self.names[name] for name in self.shared if name in self.names}) > 1:
            raise ConfigError(f"{self.shared} share their labels, so names must be the same for them.")
        return self

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        from tensorthaw.resolution import Resolution, zone

        if self.append and self.overwrite:
            raise ConfigError("append keeps the store's events and overwrite drops them. Choose one.")
        if self.resolution is not None and not self.resolution.isdecimal():
            Resolution.parse(self.resolution)
        if self.timezone is not None:
            zone(self.timezone)
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise ConfigError(f'encoding is "{self.encoding}". Use a name such as "cp1252".') from None
        return self
