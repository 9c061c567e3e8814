"""The entry points of processes: the fork server, a job and its keeper, the search, and the command."""
