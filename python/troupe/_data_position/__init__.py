"""Hands out batches, and saves and restores the position of a loader, a sampler or a stream."""
