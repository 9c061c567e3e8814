"""A job that could not be forked, since an import has left the server with threads or CUDA."""

from typing import NoReturn

from . import imports


def main(_: int, arguments: list[str]) -> NoReturn:
    link, control, snapshot, *preloads = arguments
    # An inspection forks its ranks, which it could not once a preload has started CUDA.
    imports.import_all([])
    from .job import run_job

    run_job(int(link), int(control), int(snapshot), None, lambda: imports.preload(preloads))
