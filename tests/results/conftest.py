import pytest

import tensorthaw as tt
from tests.oracles import logs_ahead
from tests.report.conftest import output  # noqa: F401


@pytest.fixture(scope="session")
def teams():
    """The fit of two teams' first six weeks, up to midnight."""
    return tt.thaw(logs_ahead.events(0, 42), **logs_ahead.COLUMNS).update(None, end=logs_ahead.day(42))
