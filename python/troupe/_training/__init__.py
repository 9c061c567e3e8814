"""Makes steps and scores checkpoints, alike under a worker and under plain `python`."""
