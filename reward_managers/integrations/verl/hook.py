"""Joins verl's trainer, in a run that selected one of our managers."""


def install() -> None:
    """Cheap and idempotent."""
