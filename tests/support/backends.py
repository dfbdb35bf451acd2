"""A backend of the kind that a plug-in would be."""

from runcast import Backend
from runcast.events import Scalars


class Recording(Backend):
    name = "recording"

    def __init__(self, fails=lambda: None):
        self.events, self.statuses = [], []
        self._fails = fails

    def write(self, batch):
        if error := self._fails():
            raise error
        self.events += batch

    def close(self, status):
        self.statuses.append(status)

    @property
    def steps(self):
        return [event.step for event in self.events if isinstance(event, Scalars)]
