"""One process's run of a script, and the two drivers of its loop: a worker, and plain `python`."""
