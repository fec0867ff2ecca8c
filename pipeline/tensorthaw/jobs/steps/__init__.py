"""Every kind of input and step, by the word that a job file uses for it."""

from tensorthaw.jobs.step import Step
from tensorthaw.jobs.steps.convert import Convert
from tensorthaw.jobs.steps.cp import CP
from tensorthaw.jobs.steps.estimates import Compression, Ranks, Residual
from tensorthaw.jobs.steps.granularity import Cycle, Granularity
from tensorthaw.jobs.steps.quadratic import Divergence, MutualInformation, Quadratic
from tensorthaw.jobs.steps.report import Report
from tensorthaw.jobs.steps.sources.events import EventsInput
from tensorthaw.jobs.steps.sources.tensor import Preprocess, TensorInput
from tensorthaw.jobs.steps.tucker import Tucker
from tensorthaw.jobs.steps.uses import Forecast, Score

INPUTS: dict[str, type[Step]] = {kind.use: kind for kind in (EventsInput, TensorInput)}
STEPS: dict[str, type[Step]] = {
    kind.use: kind
    for kind in (
        Preprocess,
        Granularity,
        Cycle,
        CP,
        Score,
        Forecast,
        Report,
        Convert,
        Ranks,
        Residual,
        Compression,
        Tucker,
        Quadratic,
        Divergence,
        MutualInformation,
    )
}
