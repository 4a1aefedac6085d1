import find_infosweep  # noqa: F401

from pipeline.errors import plain_errors

with plain_errors():
    from pipeline.check import check

    check()
