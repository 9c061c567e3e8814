"""Stands between a job's code and the file system: pinned inputs, protected files and logs."""
