"""infosweep: measuring information in neural networks."""

from typing import TYPE_CHECKING

from pipeline.deferred import on_demand

if TYPE_CHECKING:
    from pipeline.notebook import run_study

__all__ = ["run_study"]
__getattr__ = on_demand(run_study="pipeline.notebook")
