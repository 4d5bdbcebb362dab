"""The durable account of every rollout."""
