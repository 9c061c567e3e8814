"""Finds a script's mistakes, such as an optimizer that is not in `state`."""
