"""Python loads this in each process that the tests start, and in the children of those."""

import atexit
import gc
import os
import pkgutil
import signal
import sys

# A quarter of a framework's import, and of its exit, is the collector walking objects that stay.
gc.set_threshold(100_000)
atexit.register(lambda: {"torch", "paddle", "clearml", "wandb"} & set(sys.modules) and gc.freeze())

if os.name == "nt":  # There `os.kill` ends a process at once, whichever signal it is given.
    signal.SIGKILL = signal.SIGTERM

# A test shortens a wait with TEST_WAITS="_run.session.TIMER_SECONDS=0.1 ...".
for assignment in os.environ.get("TEST_WAITS", "").split():
    path, seconds = assignment.split("=")
    module_name, constant = path.rsplit(".", 1)
    module = pkgutil.resolve_name(f"runcast.{module_name}")
    if not hasattr(module, constant):
        sys.exit(f"runcast.{path} does not exist")
    setattr(module, constant, float(seconds))
