"""Finds a script's mistakes, such as what its loop changes and does not list in `state`."""
