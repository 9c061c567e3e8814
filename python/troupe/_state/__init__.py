"""Saves and restores a script's `state`: modules, optimizers, schedulers and plain values."""
