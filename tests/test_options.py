from typing import Literal

import numpy as np
import pytest
from pydantic import Field

import tensorthaw as tt
from tensorthaw.granularity.rounds import IceBreakerKeywords, icebreaker_search
from tensorthaw.jobs.spec.usual import THAW_OPTIONS
from tensorthaw.jobs.thaw import ThawKeywords
from tensorthaw.options import Count, Names, Options

pytestmark = pytest.mark.quick


class Example(Options):
    rank: Count | Literal["auto"] = Field("auto", description="The number of components.")
    modes: Names | None = None


def test_arguments_may_be_numpy_numbers_and_tuples():
    options = Example.check(rank=np.int64(3), modes=("a", "b"))
    assert (options.rank, options.modes) == (3, ["a", "b"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rank": 0}, "rank is 0. It should be greater than or equal to 1, or 'auto'"),
        ({"rank": "atuo"}, 'Did you mean "auto"'),
        ({"rank": True}, "rank: This takes a number, not true"),
        ({"rnak": 1}, 'no option "rnak". Did you mean "rank"'),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(tt.ConfigError, match=message):
        Example.check(**arguments)


def test_the_keywords_that_editors_see_are_the_options():
    assert {*ThawKeywords.__annotations__, "modes", "time", "seed", "alert_exit_code"} == set(THAW_OPTIONS)
    assert {*IceBreakerKeywords.__annotations__, "mode", "rank", "seed"} == set(
        icebreaker_search.__kwdefaults__
    )
