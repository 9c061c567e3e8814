"""What the loop yields."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, Protocol, SupportsFloat, TypeVar

if TYPE_CHECKING:
    import torch

Batch = TypeVar("Batch", covariant=True)


class Stepping(Protocol):
    """What a step asks of the training that it is part of."""

    is_stopped: bool

    def log(self, values: dict[str, Any]) -> None: ...

    def ends_epoch(self, number: int) -> bool: ...

    def result(self, name: str, lag: int) -> dict[str, float] | None: ...

    def shared_generator(self) -> "torch.Generator": ...

    def batches_to_come(self) -> int: ...

    def fetch_more(self) -> list[Any]:
        """The step's next batch, or none."""


class Step:
    """One turn of the loop."""

    __slots__ = ("_training", "batch_index", "epoch", "number", "restored")

    number: int
    """From 1. After a rollback or a restart, numbers come again."""
    epoch: int
    """From 1. Where the data has a length it follows `number`, whatever batches a rollback has skipped."""
    batch_index: int
    """The place of the step's first batch in its epoch, from 0, as `enumerate(loader)` would give it."""
    restored: bool
    """True in the first step after a restart or a rollback, to reset what cannot be saved."""

    def __init__(self, training: Stepping, number: int, epoch: int, batch_index: int, restored: bool) -> None:
        self._training = training
        self.number = number
        self.epoch = epoch
        self.batch_index = batch_index
        self.restored = restored

    def __repr__(self) -> str:
        return f"Step(number={self.number}, epoch={self.epoch})"

    @property
    def starts_epoch(self) -> bool:
        """Whether this is the first step of its epoch."""
        return self.batch_index == 0

    @property
    def shared_generator(self) -> "torch.Generator":
        """A `torch.Generator` on the CPU that is seeded anew for each step, and alike on all ranks."""
        return self._training.shared_generator()

    @property
    def ends_epoch(self) -> bool:
        """Whether this is the last step of its epoch. Data with no length is read one batch ahead to tell."""
        return self._training.ends_epoch(self.number)

    def log(self, **values: SupportsFloat) -> None:
        """Records numbers or one-element tensors, without waiting for a GPU. Several of one name give their mean.

        A step in which an optimizer steps has to log `loss`. A value that is not finite, under a name that ends in
        `loss`, makes it a bad step. `learning_rate` is read from the first optimizer, unless you log it.
        """
        self._training.log(values)

    def stop(self) -> None:
        """Makes this step the last. Use it in place of `break`."""
        self._training.is_stopped = True

    def result(self, name: str, lag: int = 0) -> dict[str, float] | None:
        """In the first step after a regular checkpoint, waits for that evaler's metrics for it. Otherwise None.

        With `lag=1` they are those for the checkpoint before, so that training seldom waits.
        """
        return self._training.result(name, lag)


class Batches(Generic[Batch]):
    """The `update_frequency` batches of a step, or fewer where the epoch ends. Each is fetched when it is reached."""

    def __init__(self, training: Stepping, first: Any) -> None:
        self._training = training
        self._fetched = [first]
        self._size: int | None = None

    def __len__(self) -> int:
        if self._size is None:
            self._size = len(self._fetched) + self._training.batches_to_come()
        return self._size

    def __iter__(self) -> Iterator[Batch]:
        index = 0
        while index < len(self._fetched) or self._fetch():
            yield self._fetched[index]
            index += 1

    def _fetch(self) -> bool:
        more = [] if len(self._fetched) == self._size else self._training.fetch_more()
        self._fetched += more
        if not more:
            self._size = len(self._fetched)
        return bool(more)
