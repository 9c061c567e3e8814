"""A job that could not be forked, since an import has left the server with threads or CUDA."""

from typing import NoReturn

from . import imports


def main(_: int, arguments: list[str]) -> NoReturn:
    link, control, snapshot, *preloads = arguments
    imports.import_all(preloads)
    from .job import run_job

    run_job(int(link), int(control), int(snapshot), None)
