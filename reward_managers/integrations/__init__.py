"""Adapters between a host (verl, TRL, vLLM, Ray) and the scorer."""
