"""A job's process: how it runs the script, what it starts, and how it ends."""
