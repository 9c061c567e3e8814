"""What a trainer's replicas tell each other between two steps, and what each shows of where it stands."""

import contextlib
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .._base.errors import LostPeer
from .._base.host import Host
from .._private_apis import probes, pytorch
from .._protocol.control_page import POSITION, PULSE
from .flags import FlagExchange
from .rendezvous import PATIENCE, dist

_LOST_PEER = re.compile(
    r"gloo/transport.*(Connection (closed|reset|refused)|Broken pipe)|ncclRemoteError|remote process exited"
    r"|DistNetworkError"
)
_SAMPLE_SECS = 0.02
# Above any number of collectives in one step.
_IN_MEETING = (1 << 24) - 1


def is_lost_peer(traceback: str) -> bool:
    """Whether an error only follows from another replica's end."""
    return bool(_LOST_PEER.search(traceback))


@contextlib.contextmanager
def _as_lost_peer() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise LostPeer(f"it lost touch with another rank: {error}") from None


class Replicas:
    """They meet on connections of their own, so the script's groups and GPU streams are left alone."""

    def __init__(self, store: Any, store_host: str, rank: int, count: int, host: Host) -> None:
        self.count = count
        self.rank = rank
        self._control = host.control
        self._counts_collectives = probes.allows(probes.Feature.SLOW_REPLICA, host.warn)
        # The places that all replicas pass, and the script's collectives up to the last of them.
        self._marks = self._collectives_at_mark = 0
        self._is_meeting = False
        self._dwell: Counter[int] | None = None
        threading.Thread(target=self._sample, name="troupe-pulse", daemon=True).start()
        own = dist.PrefixStore("troupe", store)
        self._group = dist.ProcessGroupGloo(own, rank, count, PATIENCE)
        with _as_lost_peer():
            self._flags = FlagExchange(own, store_host, rank, count)

    def any(self, *flags: object) -> list[bool]:
        """For up to eight flags, whether any replica has it set."""
        with self._meeting():
            union = self._flags.union(sum(1 << index for index, flag in enumerate(flags) if flag))
        return [bool(union & 1 << index) for index in range(len(flags))]

    def gather(self, number: int) -> list[int]:
        numbers = torch.zeros(self.count, dtype=torch.int64, device="cpu")
        numbers[self.rank] = number
        return self._add_up(numbers).tolist()

    def gather_each(self, numbers: list[int]) -> list[list[int]]:
        """For each of so many numbers, every replica's."""
        table = torch.zeros(len(numbers), self.count, dtype=torch.int64, device="cpu")
        table[:, self.rank] = torch.tensor(numbers, dtype=torch.int64, device="cpu")
        return self._add_up(table).tolist()

    def hand_out(self, tensor: Tensor) -> None:
        """Fills the others' with rank 0's. It is contiguous, and in the host's memory."""
        self.mark()
        with _as_lost_peer():
            self._group.broadcast([tensor.view(-1).view(torch.uint8)]).wait()

    def least(self, number: int) -> int:
        return min(self.gather(number))

    def mark(self) -> None:
        """This replica has come to a place that all of them pass."""
        self._collectives_at_mark = self._collectives()
        self._marks += 1

    def start_sampling(self) -> None:
        self._dwell = Counter()

    def take_samples(self) -> dict[str, int]:
        """How often it was found with so many of a step's collectives begun."""
        dwell, self._dwell = self._dwell, None
        return {str(begun): count for begun, count in dict(dwell or {}).items()}

    def _collectives(self) -> int:
        return pytorch.count_collectives() if self._counts_collectives else 0

    def _add_up(self, numbers: Tensor) -> Tensor:
        with self._meeting():
            self._group.allreduce([numbers]).wait()
        return numbers

    @contextlib.contextmanager
    def _meeting(self) -> Iterator[None]:
        self._is_meeting = True
        self.mark()
        with _as_lost_peer():
            yield
        self._is_meeting = False

    def _sample(self) -> None:
        # At random times, which no rhythm of the steps can fall in with.
        dice = random.Random()
        while True:
            time.sleep(dice.uniform(0.5, 1.5) * _SAMPLE_SECS)
            begun = min(max(self._collectives() - self._collectives_at_mark, 0), _IN_MEETING - 1)
            self._control[POSITION] = self._marks * (_IN_MEETING + 1) + begun
            self._control[PULSE] += 1
            if (dwell := self._dwell) is not None:
                dwell[_IN_MEETING if self._is_meeting else begun] += 1
