"""The first stage, which always runs: it checks the params, and tells DVC which stages have work."""

from pipeline.tracking import delivery, outbox
from pipeline.workspace import params
from pipeline.workspace.migration import migrate
from pipeline.workspace.stage_prints import write_stage_prints


def check() -> None:
    settings = params.load()
    migrate()
    write_stage_prints(settings, outbox.post_results())
    delivery.flush()
