"""Every call into a private part of PyTorch, NumPy or CPython, and the probes that show that those are there."""
