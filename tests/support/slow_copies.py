"""Every file counts as large, and each copy in the background waits for its turn."""

from runcast._store import digests, late_copies, staging


def slow_copies(monkeypatch, pause):
    """Returns the names of the files that were copied after their call."""
    names, copy = [], late_copies.LateCopies._copy

    def slowly(self, file, original):
        pause()
        copy(self, file, original)
        names.append(file["name"])

    monkeypatch.setattr(late_copies.LateCopies, "_copy", slowly)
    monkeypatch.setattr(staging, "_FICLONE", 0)  # A clone would need no copy.
    for module in (digests, staging):
        monkeypatch.setattr(module, "LARGE_BYTES", 1)
    return names
