"""What verl loads when a run selects one of our managers."""
