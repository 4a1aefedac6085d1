import find_infosweep  # noqa: F401

from pipeline.errors import plain_errors

with plain_errors():
    from pipeline.sweep.stage import run_study

    run_study("views")
