"""The error whose message is meant for the user, and is shown without a traceback."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.collector import collect_less


class UserError(ValueError):
    """Bad input, or a condition that the user can mend. The message names the cause."""


@contextmanager
def plain_errors() -> Iterator[None]:
    """Around a whole command or stage. Ends the process with one message for the failures that are no bug."""
    collect_less()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' names may not fit the terminal's encoding
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"infosweep: {error}")
    except KeyboardInterrupt:
        print("infosweep: interrupted. Finished runs are kept.", file=sys.stderr)
        sys.exit(130)
