import find_infosweep  # noqa: F401

from pipeline.errors import plain_errors

with plain_errors():
    from pipeline.data.prepare import prepare

    prepare()
