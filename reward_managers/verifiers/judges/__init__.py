"""Verifiers that ask a model on a server."""
