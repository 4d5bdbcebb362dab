"""GDPO's formula in plain Python, as its paper has it."""

from statistics import fmean, stdev


def normalised(values):
    return [(value - fmean(values)) / (stdev(values) + 1e-6) for value in values]


def group_totals(*components):
    """Each component is a weight and the values of one group's rollouts."""
    columns = [[weight * value for value in normalised(values)] for weight, values in components]
    return [sum(row) for row in zip(*columns, strict=True)]


def whitened(totals, lengths):
    tokens = [total for total, length in zip(totals, lengths, strict=True) for _ in range(length)]
    return [(total - fmean(tokens)) / (stdev(tokens) ** 2 + 1e-8) ** 0.5 for total in totals]
