"""Runs a stage with the Python that holds infosweep, even if its environment is not active."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

if not all(map(find_spec, ("pipeline", "ray", "typst"))):
    record = Path(os.environ.get("DVC_ROOT", "."), ".infosweep", "python")
    python = record.read_text("utf-8") if record.exists() else ""
    if not Path(python).is_file() or python == sys.executable:
        sys.exit(f"infosweep is not installed for {sys.executable}. Activate its environment, and run this again")
    os.execv(python, [python, *sys.argv])
