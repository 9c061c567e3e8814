"""Looks into one step, in a process that only makes steps again."""
