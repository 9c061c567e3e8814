"""What the replicas of one trainer tell each other."""
