"""What a CP fit minimises. A new loss is a subclass of `Loss` in a file of its own, listed in `LOSSES`."""

from tensorthaw.decompose.losses.base import CountLoss, Loss
from tensorthaw.decompose.losses.gaussian import Gaussian
from tensorthaw.decompose.losses.negative_binomial import NegativeBinomial
from tensorthaw.decompose.losses.poisson import Poisson
from tensorthaw.errors import one_of

LOSSES: dict[str, type[Loss]] = {loss.name: loss for loss in (Gaussian, Poisson, NegativeBinomial)}

__all__ = ["LOSSES", "CountLoss", "Gaussian", "Loss", "NegativeBinomial", "Poisson", "as_loss"]


def as_loss(loss: str | Loss) -> Loss:
    """The loss of that name, or the loss itself."""
    return loss if isinstance(loss, Loss) else LOSSES[one_of("loss", loss, LOSSES)]()
