"""`troupe selftest`: trains a small transformer on whatever the machine has, kills it, and says what holds."""
