"""Text and a ground truth in, a score out."""
