"""Replaces the installed runcast with one from a wheel, an sdist or this checkout's git URL."""

import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
PATTERNS = {"wheel": "*.whl", "sdist": "*.tar.gz"}


def main(source):
    with tempfile.TemporaryDirectory() as outside:

        def run(*arguments):
            subprocess.run([sys.executable, "-m", *arguments], cwd=outside, check=True)

        if source == "git":
            # Without a host, pip 23.2 calls the requirement invalid.
            url = "git+" + CHECKOUT.as_uri().replace("://", "://localhost")
        else:
            run("build", "--quiet", f"--{source}", "--outdir", outside, CHECKOUT)
            [file] = Path(outside).glob(PATTERNS[source])
            url = file.as_uri()
        run("pip", "uninstall", "--quiet", "--yes", "runcast")
        run("pip", "install", "--quiet", f"runcast[all] @ {url}")


if __name__ == "__main__":
    main(*sys.argv[1:])
