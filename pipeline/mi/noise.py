"""The noise under which information planes are drawn. It stands apart, so that the report need not import torch."""

NOISE = 0.1
