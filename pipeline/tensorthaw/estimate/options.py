"""The options of the estimates, for their functions and their steps. None is the function's default."""

from typing import Annotated, Literal

from pydantic import Field

from tensorthaw.options import Amount, Count, Options, Repeats

RelativeError = Annotated[Amount, Field(gt=0, lt=1)]


class CompressionOptions(Options):
    target_error: RelativeError = Field(description="The relative error to compress to, such as 0.01.")


class SampleOptions(Options):
    samples: Count | None = Field(None, description="At most so many indices a mode. Default: about 80.")


class RankSearchOptions(SampleOptions):
    target_error: RelativeError | None = Field(
        None, description="Find the smallest model within this relative error."
    )


class ResidualOptions(SampleOptions):
    method: Literal["auto", "plain"] = Field("auto", description="Plain is the paper's, which runs low.")
    tolerance: Annotated[Amount, Field(gt=0)] | None = Field(
        None, description="Grow the sample until the interval's half-width is this share of the value."
    )
    replicates: Repeats | None = Field(None, description="Independent samples to average. Default: 1.")


class QuadraticOptions(Options):
    samples: Annotated[Count, Field(ge=10)] = Field(160, description="The variables to sample.")
    method: Literal["auto", "plain"] = Field("auto", description="Plain is the paper's, with its bias.")


class KernelOptions(Options):
    samples: Annotated[Count, Field(ge=10)] = Field(160, description="The points that carry a kernel.")
    points: Annotated[Count, Field(ge=20)] = Field(2000, description="At most so many points are read.")


class DivergenceOptions(KernelOptions):
    alpha: Annotated[Amount, Field(lt=1)] | None = Field(
        None, description="The share of p in the mixture that p is compared with. Default: 0.5."
    )
