"""Every call that depends on a device. The tests put a simulated one behind it."""
