"""Calls the libraries of stores, notices and trackers, as the coordinator asks. None of it needs PyTorch."""
