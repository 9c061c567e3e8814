"""The account that a trainer keeps of each of its logs, in a small file that outlives a kill."""

import contextlib
import hashlib
import json
import os
from dataclasses import dataclass, field

_FORMAT = 1
_NUMBERS_ROOM = 120


@dataclass
class Account:
    name: str
    # The file's length before the loop first wrote to it. None if it has been written anew since.
    first: int | None
    # How far the trainer's own writes have gone, and how far anything else's are known to have.
    end: int = 0
    floor: int = 0
    # The last step at which an evaler has run in the trainer, and the length after that.
    scored: list[int] = field(default_factory=list)
    # Whether it was opened inside the loop, and held from step to step.
    is_opened_late: bool = False


class Ledger:
    def __init__(self, folder: str, rank: int) -> None:
        self._folder, self._prefix = folder, f"{rank}-"
        self._descriptors: dict[str, int] = {}
        self.accounts: dict[str, Account] = {}
        self.names_of_any_rank: set[str] = set()

    def load(self) -> None:
        for file in self._files():
            # A power cut may have left anything.
            with contextlib.suppress(OSError, ValueError, TypeError), open(f"{self._folder}/{file}") as stored:
                fields = json.load(stored)
                if fields.pop("format", None) == _FORMAT:
                    account = Account(**fields)
                    self.names_of_any_rank.add(account.name)
                    if file.startswith(self._prefix):
                        self.accounts[account.name] = account

    def clear(self) -> None:
        for file in self._files():
            if file.startswith(self._prefix):
                os.unlink(f"{self._folder}/{file}")

    def store(self, account: Account) -> None:
        if account.name not in self._descriptors:
            os.makedirs(self._folder, exist_ok=True)
            file = f"{self._folder}/{self._prefix}{hashlib.sha256(os.fsencode(account.name)).hexdigest()[:16]}.json"
            self._descriptors[account.name] = os.open(file, os.O_WRONLY | os.O_CREAT, 0o666)
            self.accounts[account.name] = account
        # Always of one length, so that a single write replaces it.
        text = json.dumps({"format": _FORMAT, **vars(account)})
        os.pwrite(
            self._descriptors[account.name], text.ljust(len(json.dumps(account.name)) + 2 * _NUMBERS_ROOM).encode(), 0
        )

    def _files(self) -> list[str]:
        return os.listdir(self._folder) if os.path.isdir(self._folder) else []
