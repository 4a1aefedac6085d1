"""The runs of a study that depend on the user's code. Only planning them shows which weights that code reads."""

from pipeline.data.prepared import Prepared
from pipeline.run import Run
from pipeline.settings import codes_in
from pipeline.studies import STUDIES
from pipeline.workspace.params import Params


def own_runs(name: str, settings: Params, datasets: Prepared) -> list[Run] | None:
    """All the study's runs, or None if it is off or builds nothing of the user's."""
    own = settings.studies[name]
    if not (own.enabled and (codes_in(own) or (settings.data.embed and "pictures" in datasets.about["datasets"]))):
        return None
    return STUDIES[name].plan(own, settings.common, datasets)
