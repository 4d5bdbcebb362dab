"""Runnable examples. They live in the checkout and are not part of the package."""
