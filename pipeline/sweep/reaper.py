"""Waits for the driver to end, however it ends, and removes what is left of its Ray.

After kill -9 of the driver, Ray's agents would linger for minutes, and its folder for ever.
"""

import contextlib
import shutil
import sys

import psutil

if __name__ == "__main__":
    scratch = sys.argv[1]
    sys.stdin.read()  # returns when the driver's end of the pipe closes
    for process in psutil.process_iter(["cmdline"]):
        with contextlib.suppress(psutil.Error):
            is_ray = any(word.startswith("ray::") or "/ray/" in word for word in process.info["cmdline"] or [])
            if is_ray and any(file.path.startswith(f"{scratch}/") for file in process.open_files()):
                process.kill()
    shutil.rmtree(scratch, ignore_errors=True)
