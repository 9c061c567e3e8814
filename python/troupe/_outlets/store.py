"""The objects below a URL, through fsspec."""

import contextlib
import functools
import os
import posixpath
import threading
from typing import Any

from .._base.errors import Misuse
from .._protocol.frames import StoreCall
from .libraries import imported, missing

_opening = threading.Lock()


def call(request: StoreCall, content: int | None) -> tuple[bool, list[str]]:
    """`content` is a descriptor that has the object, or gets it."""
    with _opening:
        files, root = _open(request["url"])
    verb, path = request["verb"], posixpath.join(root, request["key"]).rstrip("/")
    if verb in ("put", "create"):
        assert content is not None
        return _write(files, path, os.pread(content, os.fstat(content).st_size, 0), verb == "create"), []
    # Another machine may have written meanwhile.
    files.invalidate_cache()
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if verb == "list":
            return True, sorted(posixpath.basename(one.rstrip("/")) for one in files.ls(path, detail=False))
        if verb == "remove":
            files.rm_file(path)
        else:
            assert content is not None
            with open(content, "wb", closefd=False) as file:
                file.write(files.cat_file(path))
        return True, []
    return False, []


@functools.cache
def _open(url: str) -> tuple[Any, str]:
    fsspec = imported("fsspec")
    try:
        return fsspec.core.url_to_fs(url)  # type: ignore[no-any-return]
    except ImportError as error:
        known = imported("fsspec.registry").known_implementations
        package = known.get(url.partition("://")[0], {}).get("class", "fsspec").partition(".")[0]
        raise missing(package if package != "fsspec" else "'fsspec[full]'", error) from None
    except ValueError as error:
        raise Misuse(str(error), "write, for example, s3://bucket/name, gs://bucket/name or file:///folder") from None


def _write(files: Any, path: str, data: bytes, must_be_new: bool) -> bool:
    # Buckets have no folders, and never show half an object.
    is_bucket = files.async_impl
    if not is_bucket:
        files.makedirs(posixpath.dirname(path), exist_ok=True)
    if not must_be_new:
        files.pipe_file(path if is_bucket else f"{path}.partial", data)
        if not is_bucket:
            files.mv(f"{path}.partial", path)
        return True
    try:
        files.pipe_file(path, data, mode="create")
    except OSError:
        # Not every server's refusal comes as FileExistsError.
        files.invalidate_cache()
        if files.exists(path):
            return False
        raise
    return True
