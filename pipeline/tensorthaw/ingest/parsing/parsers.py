"""The parsers of a log's columns, by the names of their readings."""

from collections.abc import Mapping

from tensorthaw.ingest.options import EventOptions
from tensorthaw.ingest.parsing.labels import Ids
from tensorthaw.ingest.parsing.numbers import ColumnParser, NumberParser
from tensorthaw.ingest.parsing.times.instants import TimeParser


class Parsers:
    """Of the columns that may be read in several ways."""

    def __init__(self, options: EventOptions, unit: str, readings: Mapping[str, str]) -> None:
        self.times = TimeParser(options, unit, readings)
        self.numbers = {
            name: NumberParser(name, options.decimal or readings.get(f"decimal {name}"))
            for name in options.quantities
        }
        self.ids = {
            name: Ids(name, readings.get(f"ids {name}"))
            for name in options.modes
            if name not in options.steps
        }
        self.voted: dict[str, ColumnParser] = {"time": self.times}
        """Those that their own cells settle, if any can."""
        if options.decimal is None:
            self.voted |= {f"decimal {name}": parser for name, parser in self.numbers.items()}
        self.open = self.voted | {"year": self.times.years, "zone": self.times.zone}
        """All that no option settles."""
        self.open |= {f"ids {name}": parser for name, parser in self.ids.items()}
