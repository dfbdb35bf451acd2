"""What the training of Paddle's suites adds to any other: saves that appear in a folder."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runcast.callbacks import _training
from runcast.callbacks._helpers import StrPath
from runcast.callbacks.paddle._suites.results import described
from runcast.callbacks.paddle._suites.save_folder import Save, SaveFolder, save_at


class TrainingLog(_training.TrainingLog):
    """Also owns how the suite's folder last looked."""

    classes: Sequence[str] = ()
    """The names that its saves carry."""
    _folder: SaveFolder | None = None

    def watch_folder(self, folder: StrPath) -> None:
        """The saves that it holds already belong to an earlier training."""
        self._folder = SaveFolder(folder)
        self._folder.changed()

    def find_saves(self) -> None:
        """Take the saves that have been written to the watched folder since the last look."""
        with self.adapter.guarding("a saved model"):
            for save in self._folder.changed() if self._folder else ():
                self.add_save(save)

    def _metadata(self) -> dict[str, Any]:
        return described(self.classes)

    def _paths_now(self, save: Save) -> list[Path]:
        return ((save.paths[0].is_file() and save_at(save.paths[0])) or save).paths
