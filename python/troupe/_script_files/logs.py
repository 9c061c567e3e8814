"""Takes the files that the trainer holds open or appends to, its logs, back to their length at a checkpoint."""

import contextlib
import functools
import io
import os
import shutil
import threading
import weakref
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .intercept import direct
from .ledger import Account, Ledger

_MOST_LOGS = 256
_TAIL_BYTES = 4096
# Their writers have state of their own, so they cannot be cut and then written on.
_ARCHIVES = (".gz", ".bz2", ".xz", ".zst", ".zip", ".npz", ".tar", ".parquet")

# For each log by its name, its length and a checksum of its last bytes.
Lengths = dict[str, list[int]]


@dataclass(eq=False)
class _Handle:
    path: str
    file: "weakref.ref[Any]"
    raw: "weakref.ref[io.FileIO]"
    appends: bool
    # The step in which it was opened, and the file's length then.
    step: int
    length: int
    account: Account | None = None


class Logs:
    def __init__(self, folder: str, rank: int, places: dict[str, str], warn: Callable[[str], None]) -> None:
        """A file below one of `places` goes by that one's key, since a run or a project may move."""
        self._undone = f"{folder}/undone"
        self._ledger = Ledger(f"{folder}/lengths", rank)
        self._places = places
        self._warn = warn
        self._handles: set[_Handle] = set()
        self._written_at_top: set[str] = set()
        # Those that a framework's adapter cuts back by their rows.
        self.left_alone: set[str] = set()
        self.may_have_moved = False
        self._synced: Lengths = {}
        # These are set once training begins.
        self._step: Callable[[], int] = lambda: 0
        self._writer: tuple[int, int] | None = None
        self._first_step = 0
        self._to_reopen: set[str] = set()

    @property
    def has_begun(self) -> bool:
        return self._writer is not None

    def flags_for(self, path: str, flags: int) -> int:
        """A log that the script opens in its first step is opened again after a restart, and has to go on."""
        if path in self._to_reopen and self._step() == self._first_step:
            self._to_reopen.remove(path)
            return flags & ~os.O_TRUNC | os.O_APPEND
        return flags

    def note_rewrite(self, path: str) -> None:
        if not self.has_begun:
            self._written_at_top.add(path)
        elif self._is_writer() and (path in self._written_at_top or self._name_of(path) in self._ledger.accounts):
            # It is listed all the same, so that the script's top does not reset it in a restart.
            account = self._account(path, None)
            if account is not None and (account.first, account.floor) != (None, 0):
                account.first, account.floor = None, 0
                self._ledger.store(account)

    def watch(self, file: Any, path: str, flags: int) -> None:
        buffer = getattr(file, "buffer", file)
        raw = getattr(buffer, "raw", buffer)
        if not os.path.isfile(raw.fileno()):
            return
        file_ref = weakref.ref(file, lambda _: self._handles.discard(handle))
        length = os.fstat(raw.fileno()).st_size
        handle = _Handle(path, file_ref, weakref.ref(raw), bool(flags & os.O_APPEND), self._step(), length)
        self._handles.add(handle)
        raw.write = functools.partial(self._write, handle)

    def begin(self, step: Callable[[], int]) -> None:
        """From here on, writes are the loop's. `step` gives the one under way, or else the last."""
        self._step, self._writer = step, (os.getpid(), threading.get_ident())

    def start_afresh(self) -> None:
        self.flush()
        self._ledger.clear()

    def prepare_restart(self, step: int, saved: Lengths) -> Callable[[str, str], bool]:
        """Returns whether a file has to stay as it is, in place of what the script's top has just written."""
        self.flush()
        self._ledger.load()
        self._first_step = step + 1
        late = (one for one in self._ledger.accounts.values() if one.is_opened_late and one.name in saved)
        self._to_reopen = {self._path_of(one.name) for one in late}

        def keeps_real(path: str, written: str) -> bool:
            name = self._name_of(path)
            if name in self._ledger.names_of_any_rank:
                return True
            if name in saved and os.path.getsize(path) > os.path.getsize(written):
                kept = self._keep(path, 0)
                self._warn(f"{path} cannot be written on after a restart, and begins anew; what it held is in {kept}")
            return False

        return keeps_real

    def flush(self) -> None:
        for _, file in self._open_files():
            with contextlib.suppress(OSError, ValueError):
                file.flush()

    def lengths(self, is_durable: bool) -> Lengths:
        self.flush()
        paths = {self._path_of(name) for name, account in self._ledger.accounts.items() if account.first is not None}
        found: Lengths = {}
        for path in sorted(paths | {handle.path for handle, _ in self._open_files()}):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                name, length = self._name_of(path), os.fstat(file.fileno()).st_size
                found[name] = [length, _tail_sum(file, length)]
                if is_durable and self._synced.get(name) != found[name]:
                    os.fdatasync(file.fileno())
                    self._synced[name] = found[name]
        return found

    def note_scored(self, step: int) -> None:
        """That checkpoint is not scored again, so what its evaler has written stays."""
        self.flush()
        for account in self._ledger.accounts.values():
            account.scored = [step, account.end]
            self._ledger.store(account)

    def rewind(self, step: int, saved: Lengths) -> None:
        self.flush()
        for name, (length, _) in saved.items():
            path = self._path_of(name)
            is_short = (os.path.getsize(path) if os.path.exists(path) else 0) < length
            if is_short and self.may_have_moved and not name.startswith("job/"):
                self._warn(f"{path} lacks what was written up to step {step}; only troupe.job.dir moves with a run")
        for account in self._ledger.accounts.values():
            with contextlib.suppress(FileNotFoundError):
                self._rewind(account, step, saved.get(account.name))
        for handle, file in self._open_files():
            if (name := self._name_of(handle.path)) in self._ledger.accounts or name in self._ledger.names_of_any_rank:
                file.seek(0, os.SEEK_END)

    def _rewind(self, account: Account, step: int, saved: list[int] | None) -> None:
        path = self._path_of(account.name)
        length = os.path.getsize(path)
        wanted = saved[0] if saved else account.first
        if account.scored[:1] == [step]:
            wanted = max(wanted or 0, account.scored[1])
        elif account.scored > [step]:
            account.scored = []
        if account.first is not None and wanted is not None and length > wanted and path not in self.left_alone:
            with open(path, "rb") as file:
                is_same = saved is None or _tail_sum(file, saved[0]) == saved[1]
            if is_same and length <= account.end and account.floor <= wanted:
                self._keep(path, wanted)
                os.truncate(path, length := wanted)
            else:
                account.floor = length
                self._warn(
                    f"something else has written to {path}, so it is not cut back, and may have some steps twice"
                )
        account.end = length
        self._ledger.store(account)

    def _keep(self, path: str, start: int) -> str:
        os.makedirs(self._undone, exist_ok=True)
        kept = f"{self._undone}/{os.path.basename(path)}"
        mode = 0o666 if os.stat(path).st_mode & os.stat(os.path.dirname(path)).st_mode & 0o004 else 0o600
        with open(path, "rb") as file, open(os.open(kept, os.O_WRONLY | os.O_CREAT | os.O_APPEND, mode), "ab") as copy:
            file.seek(start)
            shutil.copyfileobj(file, copy)
        return kept

    def _write(self, handle: _Handle, data: Any) -> int | None:
        raw: Any = handle.raw()
        with direct:
            account = self._account_of(handle) if self._is_writer() and not raw.closed else None
            if account is None:
                return io.FileIO.write(raw, data)
            length = os.fstat(raw.fileno()).st_size
            if length != account.end:
                account.floor = length
            if not handle.appends and raw.tell() < length:
                account.first = None
            # Before the write, since a kill may come at any moment.
            account.end = length + memoryview(data).nbytes
            self._ledger.store(account)
        written = io.FileIO.write(raw, data)
        account.end = length + (written or 0)
        return written

    def _account_of(self, handle: _Handle) -> Account | None:
        is_held = self._step() != handle.step
        if handle.account is None and (not handle.path.endswith(_ARCHIVES) if is_held else handle.appends):
            length = os.fstat(handle.raw().fileno()).st_size  # type: ignore[union-attr]
            first = handle.length if handle.step else length
            handle.account = account = self._account(handle.path, first)
            if account is not None:
                if account.first is None:
                    account.first, account.end = first, length
                account.is_opened_late |= is_held and handle.step > 0
        return handle.account

    def _account(self, path: str, first: int | None) -> Account | None:
        name, accounts = self._name_of(path), self._ledger.accounts
        if name not in accounts and len(accounts) < _MOST_LOGS:
            self._ledger.store(Account(name, first, os.path.getsize(path) if os.path.exists(path) else 0))
        elif name not in accounts:
            self._warn(
                f"the script writes on in over {_MOST_LOGS} files, and a restart cuts back only the first of them"
            )
        return accounts.get(name)

    def _is_writer(self) -> bool:
        """What another thread writes, such as TensorBoard's, may lag behind the steps."""
        return self._writer == (os.getpid(), threading.get_ident())

    def _open_files(self) -> list[tuple[_Handle, Any]]:
        found = [(handle, handle.file(), handle.raw()) for handle in list(self._handles)]
        return [
            (handle, file) for handle, file, raw in found if file is not None and raw is not None and not raw.closed
        ]

    def _name_of(self, path: str) -> str:
        for key, folder in self._places.items():
            if path.startswith(f"{folder}/"):
                return key + path[len(folder) :]
        return path

    def _path_of(self, name: str) -> str:
        key, slash, rest = name.partition("/")
        return self._places.get(key, key) + slash + rest


def _tail_sum(file: Any, length: int) -> int:
    start = max(0, length - _TAIL_BYTES)
    return zlib.crc32(os.pread(file.fileno(), length - start, start))
