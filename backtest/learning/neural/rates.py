"""The learning rate as training goes on: by our schedule, or by the user's."""

import warnings
from typing import Any

from torch import nn
from torch.optim import Optimizer, lr_scheduler

from backtest.errors import InputError


class Rates:
    """These stay as the optimiser has them."""

    def before_batch(self, epochs_done: float) -> None:
        pass

    def after_batch(self) -> None:
        pass

    def after_epoch(self, validation_loss: float) -> None:
        pass

    def replay(self, history: list[dict[str, Any]]) -> None:
        """Catch up with a run that resumes."""
        with warnings.catch_warnings(action="ignore"):  # that the optimiser has not stepped yet
            for epoch in history:
                for _ in range(epoch["batches"]):
                    self.after_batch()
                self.after_epoch(epoch["validation"])


class OurRates(Rates):
    """A warm-up, and then a line that ends at zero, so that the last batches add no noise."""

    def __init__(self, optimiser: Optimizer, peak: float, epochs: int) -> None:
        self._optimiser, self._peak, self._epochs = optimiser, peak, epochs

    def before_batch(self, epochs_done: float) -> None:
        warm_up = min(self._epochs / 10, 0.5)
        factor = min(epochs_done / warm_up, (self._epochs - epochs_done) / (self._epochs - warm_up))
        self._optimiser.param_groups[0]["lr"] = self._peak * factor


class Scheduled(Rates):
    """Each scheduler is stepped when torch's documentation says that it should be."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._by_batch = isinstance(scheduler, lr_scheduler.OneCycleLR | lr_scheduler.CyclicLR)

    def after_batch(self) -> None:
        if self._by_batch and self._scheduler.last_epoch + 1 < getattr(
            self._scheduler, "total_steps", float("inf")
        ):
            self._scheduler.step()

    def after_epoch(self, validation_loss: float) -> None:
        if isinstance(self._scheduler, lr_scheduler.ReduceLROnPlateau):
            self._scheduler.step(validation_loss)
        elif not self._by_batch:
            self._scheduler.step()


def own_optimiser(returned: Any, network: nn.Module) -> tuple[Optimizer, Rates]:
    match returned:
        case Optimizer() as optimiser:
            rates = Rates()
        case Optimizer() as optimiser, scheduler if hasattr(scheduler, "step"):
            rates = Scheduled(scheduler)
        case _:
            raise InputError("`optimiser` should return a torch optimiser, or one and its scheduler.")
    held = {id(weights) for group in optimiser.param_groups for weights in group["params"]}
    if not held <= set(map(id, network.parameters())):
        raise InputError(
            "`optimiser` holds weights that are not the network's. Use its argument, or layers that `network` makes "
            "anew or copies, and keeps on `self`."
        )
    return optimiser, rates
