"""Python runs this as a subprocess of a captured program starts. It may be any Python 3.

It loads runcast only once the subprocess has imported a library that runcast watches, or at
once under an agent whose edits must reach the subprocess's parser.
"""

import importlib.util
import os
import sys
import threading

_WATCHED = ("paddle", "visualdl", "tensorboardX")


def _join_parent(module: object) -> None:
    # runcast's own workers import these too, in the background.
    if not threading.current_thread().name.startswith("runcast-"):
        try:
            importlib.import_module("runcast._autolog.switch").join_parent()
        except Exception as error:  # Whatever it is, the program must not see it.
            sys.stderr.write(f"runcast: autolog is off in the subprocess {os.getpid()}: {error}\n")


def _run_the_usual_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    if importlib.util.find_spec("runcast") and importlib.util.find_spec("wrapt"):
        for _name in _WATCHED:
            importlib.import_module("wrapt").register_post_import_hook(_join_parent, _name)
    _run_the_usual_sitecustomize()
    if "RUNCAST_EDITS" in os.environ and importlib.util.find_spec("runcast"):
        importlib.import_module("runcast")
