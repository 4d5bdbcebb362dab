"""The `reward-managers` command: one module per verb."""
