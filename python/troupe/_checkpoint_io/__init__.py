"""Reads checkpoint files, and hands tensors to the worker, which writes them."""
