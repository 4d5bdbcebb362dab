"""Reward functions whose score changes with any change to what they are given."""

import zlib


def digest_number(data_source, solution_str, ground_truth, extra_info):
    seen = (data_source, solution_str, ground_truth, sorted((extra_info or {}).items()))
    return 0.01 + zlib.crc32(repr(seen).encode()) % 1000 / 250


def digest_dict(data_source, solution_str, ground_truth, extra_info):
    score = digest_number(data_source, solution_str, ground_truth, extra_info)
    return {"score": score, "acc": score > 2, "pred": solution_str[-5:], "length": len(solution_str)}


def digest_tuple(task, completion, reference, info):
    """Its names are not verl's: stock PRIME passes arguments by position."""
    return digest_number(task, completion, reference, info), "details"
