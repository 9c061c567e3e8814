"""The evalers' results, for a script that steers by them."""

from collections.abc import Collection

from .._base.errors import Misuse
from .._base.host import Host

MAX_LAG = 16


class Results:
    def __init__(self, jobs: Collection[str], host: Host) -> None:
        self._jobs = jobs
        self._host = host
        # The steps of the latest regular checkpoints.
        self.regular: list[int] = []
        self._known: dict[tuple[str, int], dict[str, float]] = {}

    def note_checkpoint(self, number: int) -> None:
        self.regular = [*self.regular[-MAX_LAG:], number]

    def restore(self, regular: list[int]) -> None:
        self.regular = regular
        self._known.clear()

    def get(self, name: str, lag: int, number: int) -> dict[str, float] | None:
        """For the step that follows step `number`."""
        job = next((one for one in (f"evaler.{name}", name, f"decoder.{name}") if one in self._jobs), None)
        if job is None:
            known = ", ".join(self._jobs) or "none"
            fix = "name a function that has @troupe.evaler, defined above the loop"
            raise Misuse(f"step.result asks for {name!r:.80}, but the script's jobs that score are: {known}", fix)
        if not isinstance(lag, int) or not 0 <= lag <= MAX_LAG:
            raise Misuse(f"step.result was given lag={lag!r:.40}", f"make it a whole number from 0 to {MAX_LAG}")
        if len(self.regular) <= lag or self.regular[-1] != number:
            return None
        key = (job, self.regular[-1 - lag])
        if key not in self._known:
            self._known = {old: value for old, value in self._known.items() if old[0] != job}
            self._known[key] = self._host.result(*key)
        return dict(self._known[key])
