"""Runs a Windows Python under wine, from a venv that has this checkout and the tests' packages.

    python tests/windows/wine.py FOLDER               # sets FOLDER up, or brings it up to date
    python tests/windows/wine.py FOLDER -m pytest ... # runs that Python

It needs wine, MinGW's binutils and micromamba on PATH, and uv in this Python.
"""

import os
import select
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TOP = Path(__file__).parents[2]
PYTHON = "3.11"
MINGW = "x86_64-w64-mingw32-"
TOOLS = {
    "wine": "apt-get install wine wine64",
    f"{MINGW}ld": "apt-get install binutils-mingw-w64-x86-64",
    "micromamba": "see its own manual",
}
EXTRAS = "clearml,lightning,paddle,tensorboard,video,visualdl,wandb"
PACKAGES = ("numpy==1.26.*", "pyjwt", "setuptools", "torch==2.13.0")
# Go and Rust take their random bytes from a library that wine 8 lacks.
RANDOM_BYTES = "LIBRARY bcryptprimitives\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def wine(*command, **options):
    """Through a pipe: a Python under wine cannot start if its output goes to a file."""
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["wine", *map(str, command)], bufsize=0, **streams, **options) as process:
        process.stdin.close()
        # Wine's services keep the pipe open, so its end says nothing.
        while True:
            has_ended = process.poll() is not None
            is_ready = select.select([process.stdout], [], [], 0.1)[0]
            if is_ready and (text := process.stdout.read(4096)):
                sys.stdout.buffer.write(text)
                sys.stdout.flush()
            elif has_ended or is_ready:
                break
    if process.returncode:
        sys.exit(process.returncode)


def create_python(drive):
    platform = ("--platform", "win-64", "--override-channels", "--channel", "conda-forge")
    run("micromamba", "create", "-qy", "--prefix", drive / "python", *platform, f"python={PYTHON}")
    # micromamba puts pip where Linux has it, and wine would take that folder for `Lib`.
    shutil.rmtree(drive / "python" / "lib", ignore_errors=True)
    wine(drive / "python" / "python.exe", "-m", "venv", r"C:\venv")


def add_random_bytes(drive):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "stub.def").write_text(RANDOM_BYTES)
        run(f"{MINGW}as", "-o", "empty.o", os.devnull, cwd=folder)
        library = drive / "windows" / "system32" / "bcryptprimitives.dll"
        run(f"{MINGW}ld", "--shared", "-e", "0", "-o", library, "empty.o", "stub.def", cwd=folder)


def install(drive):
    """uv chooses wheels for another system. Only Windows's own pip makes `runcast.exe`."""
    uv = (sys.executable, "-m", "uv", "--quiet")
    target = ("--python-platform", "windows", "--python-version", PYTHON, "--link-mode", "copy")
    wanted = ("-r", TOP / "requirements-core.txt", "-r", TOP / "pyproject.toml", *PACKAGES)
    extras = (f"--extra={extra}" for extra in EXTRAS.split(","))
    packages = drive / "venv/Lib/site-packages"
    run(*uv, "pip", "install", "--target", packages, *target, *wanted, *extras)
    with tempfile.TemporaryDirectory() as folder:
        run(*uv, "build", "--python", sys.executable, "--out-dir", folder, TOP)
        [wheel] = Path(folder).glob("*.whl")
        pip = (drive / "venv/Scripts/python.exe", "-m", "pip", "--isolated", "install")
        wine(*pip, "-q", "--no-index", "--no-deps", "--force-reinstall", wheel.name, cwd=folder)


def main(folder, *arguments):
    for tool, advice in TOOLS.items():
        if not shutil.which(tool):
            sys.exit(f"{tool} is not on PATH. To install it: {advice}")
    prefix = Path(folder).absolute()
    drive = prefix / "drive_c"
    # Without the overrides, wine offers to download .NET and a browser.
    os.environ.update(
        WINEPREFIX=str(prefix), WINEDEBUG="-all", WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe="
    )
    os.environ["KMP_AFFINITY"] = "disabled"  # Torch's OpenMP would ask wine for its NUMA nodes.
    os.environ.pop("PYTHONIOENCODING", None)  # tox sets it, and users have their code page.
    if arguments:
        wine(drive / "venv/Scripts/python.exe", *arguments)
        return
    if not (drive / "venv/Scripts/pip.exe").exists():
        prefix.mkdir(parents=True, exist_ok=True)
        wine("winecfg", "-v", "win10")
        add_random_bytes(drive)
        create_python(drive)
    install(drive)


if __name__ == "__main__":
    main(*sys.argv[1:])
