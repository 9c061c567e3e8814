"""Saves and restores what the steps change outside `state`, and names what it cannot. Start at carrier.py."""
