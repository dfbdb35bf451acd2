"""What the tests need on Windows: `pytest -p windows.plugin`."""

import os
import shutil
import signal

import pytest

signal.SIGKILL = signal.SIGTERM  # See sitecustomize.py.

# Each pattern is a part of a test's id.
LACKING = {
    "fork": (
        "core/test_forks.py",
        "test_random_endings.py",
        "test_a_child_that_the_program_has_killed_fails_no_run",
        "test_a_child_logs_to_its_parents_run_and_leaves_it_open[fork",
    ),
    "signal that one process can send and another handle": (
        "test_sigterm_says_how_much_media_it_drops",
        "test_sigterm_during_the_wait_of_finish",
        "test_sigterm_ends_",
        "test_a_signal_reaches_the_servers",
        "os.kill(os.getpid(), signal.SIGTERM)",
        "test_a_handler_that_puts_ours_back_gets_to_save",
        "test_a_kill_is_told_from_a_preemption",
        "test_a_stuck_rank_zero_is_named_too",
    ),
    "SIGALRM": ("test_ctrl_c_inside_log_calls_leaves_no_lock_held",),
    "SIGSEGV: ctypes makes an exception of it": ("ctypes.string_at(0)",),
    "way to delete a folder that is in use": (
        "test_a_deleted_folder_is_restored",
        "test_a_new_run_in_the_place_of_a_deleted_one",
        "test_a_folder_that_cannot_come_back",
        "test_a_run_needs_no_working_directory",
        "test_a_rank_removes_the_folders_that_it_made",
    ),
    "way to replace a file that is in use, so the job's own is neither linked nor hashed later": (
        "test_the_call_does_not_wait_for_the_hash_of_its_bytes[clearml-True",
        "test_a_file_that_is_written_into_too_soon",
        "test_late_copies.py",
        "test_the_call_hashes_only_the_smallest_of_many_files",
    ),
    "git here": () if shutil.which("git") else ("test_redaction.py::test_a_patch_",),
}


def pytest_collection_modifyitems(items):
    for what, patterns in LACKING.items():
        for item in items:
            if any(pattern in item.nodeid for pattern in patterns):
                item.add_marker(pytest.mark.skip(reason=f"Windows has no {what}"))


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    """Windows has other variables for the home folder that conftest.py has made."""
    os.environ.update(dict.fromkeys(("USERPROFILE", "APPDATA", "LOCALAPPDATA"), os.environ["HOME"]))


@pytest.fixture(autouse=True)
def without_links(monkeypatch, tmp_path):
    """Windows lets few users make one, and wine only pretends to."""
    monkeypatch.setattr(os, "symlink", lambda *_, **__: pytest.skip("it needs a symbolic link"))


@pytest.fixture(autouse=True)
def one_home(monkeypatch):
    """A test that moves HOME means the home folder."""
    setenv = pytest.MonkeyPatch.setenv

    def set_both(self, name, value, prepend=None):
        for each in ("HOME", "USERPROFILE") if name == "HOME" else [name]:
            setenv(self, each, value, prepend)

    monkeypatch.setattr(pytest.MonkeyPatch, "setenv", set_both)
