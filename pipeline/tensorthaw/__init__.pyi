# The one list of public names. Editors and type checkers read it, and so does api.py, to import each name
# when it is first used. `import name as name` publishes an object as it is. `name = opening_one(_name)`
# publishes a function of a Tensor as one that takes whatever `open_tensor` takes.

from tensorthaw import errors as errors
from tensorthaw import synthetic as synthetic
from tensorthaw.api import opening_one, opening_terms, opening_two
from tensorthaw.configuration import config as config
from tensorthaw.decompose.corcondia import corcondia as _corcondia
from tensorthaw.decompose.corcondia import coverage_entropy as coverage_entropy
from tensorthaw.decompose.cp.fit import cp as _cp
from tensorthaw.decompose.tucker.fit import tucker as _tucker
from tensorthaw.engine import threads as threads
from tensorthaw.errors import BudgetError as BudgetError
from tensorthaw.errors import ConfigError as ConfigError
from tensorthaw.errors import DataError as DataError
from tensorthaw.errors import RetryableError as RetryableError
from tensorthaw.errors import TensorthawError as TensorthawError
from tensorthaw.estimate.divergence.estimators import mutual_information as _mutual_information
from tensorthaw.estimate.divergence.estimators import pearson_divergence as _pearson_divergence
from tensorthaw.estimate.quadratic.minimum import estimate_quadratic_min as _estimate_quadratic_min
from tensorthaw.estimate.tucker.compression import estimate_compression as _estimate_compression
from tensorthaw.estimate.tucker.ranks import search_ranks as _search_ranks
from tensorthaw.estimate.tucker.residual import estimate_residual as _estimate_residual
from tensorthaw.granularity.cycles import split_cycle as _split_cycle
from tensorthaw.granularity.icebreaker.scan import icebreaker as _icebreaker
from tensorthaw.granularity.search import search_granularity as _search_granularity
from tensorthaw.ingest.arrays import open_tensor as open_tensor
from tensorthaw.ingest.events import ingest_events as ingest_events
from tensorthaw.jobs.outputs.loading import load as load
from tensorthaw.jobs.running.runner import run_job as run_job
from tensorthaw.jobs.thaw import thaw as thaw
from tensorthaw.model import CPModel as CPModel
from tensorthaw.model import Estimate as Estimate
from tensorthaw.model import TuckerModel as TuckerModel
from tensorthaw.partition import Partition as Partition
from tensorthaw.preprocess.checks import screen as _screen
from tensorthaw.results.eofs import EOFs as EOFs
from tensorthaw.results.eofs import eof as _eof
from tensorthaw.results.thaw import Thaw as Thaw
from tensorthaw.selection.autoten import autoten as _autoten
from tensorthaw.selection.cp_rank import select_rank as _select_rank
from tensorthaw.store.dense.write import convert as _convert
from tensorthaw.store.write import write_coarse as _write_coarse
from tensorthaw.tensor import Tensor as Tensor

autoten = opening_one(_autoten)
convert = opening_one(_convert)
corcondia = opening_one(_corcondia)
cp = opening_one(_cp)
estimate_compression = opening_one(_estimate_compression)
eof = opening_one(_eof)
estimate_quadratic_min = opening_terms(_estimate_quadratic_min)
estimate_residual = opening_one(_estimate_residual)
icebreaker = opening_one(_icebreaker)
mutual_information = opening_two(_mutual_information)
pearson_divergence = opening_two(_pearson_divergence)
screen = opening_one(_screen)
search_granularity = opening_one(_search_granularity)
search_ranks = opening_one(_search_ranks)
select_rank = opening_one(_select_rank)
split_cycle = opening_one(_split_cycle)
tucker = opening_one(_tucker)
write_coarse = opening_one(_write_coarse)
