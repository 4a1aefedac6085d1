"""What is measured of one layer."""

from dataclasses import dataclass

from torch import Tensor

from pipeline.ei.bins import Range

COLUMNS = ("ei", "ei_stderr", "ei_parts", "sensitivity", "degeneracy", "phi", "missing")
FURTHER_COLUMNS = ("inputs", "outputs", "ei_per_output", "ei_shuffled", "ei_shuffled_stderr", "beyond_range", "method")
TRACKED = (*COLUMNS, "beyond_range", "method")  # through the study's training


@dataclass(frozen=True)
class Measurement:
    """All in bits. Where whole EI cannot be resolved, it and what follows from it are NaN, and `missing` says why.

    The matrices have the shape of the layer's weight, (outputs, inputs), and sum to their totals.
    """

    ei: float
    ei_stderr: float
    parts_matrix: Tensor
    sensitivity_matrix: Tensor
    exact: bool  # whether the matrices were computed, not sampled
    in_range: Range  # where each unit has its own, the span of them all
    out_range: Range
    missing: str | None
    method: str | None  # of whole EI: exact, counting or volumes
    inputs: int
    outputs: int
    beyond_range: float  # the share of outputs that the intervention drives past their range
    note: str | None  # where a figure shows the bins more than the layer
    ei_shuffled: float  # with the weights in a random order. NaN unless that was asked for
    ei_shuffled_stderr: float

    @property
    def ei_parts(self) -> float:
        return float(self.parts_matrix.sum())

    @property
    def sensitivity(self) -> float:
        return float(self.sensitivity_matrix.sum())

    @property
    def degeneracy(self) -> float:
        return self.sensitivity - self.ei

    @property
    def phi(self) -> float:
        return self.ei - self.ei_parts

    @property
    def ei_per_output(self) -> float:
        return self.ei / self.outputs

    def row(self) -> dict[str, float | str | None]:
        return {name: getattr(self, name) for name in (*COLUMNS, *FURTHER_COLUMNS, "note")}
