"""Objects that the released commits have pickled, as `save_hyperparameters` does with a logger."""

import pickle

import pytest

import runcast
from support import lit
from support.processes import TESTS, python

RELEASES = pytest.mark.parametrize("release", ["383afe7", "ef33e28", "707d623"])
LOGGERS = ["RunLogger", "WandbLogger", "ClearMLLogger", "TensorBoardLogger"]


def pickles(release):
    return pickle.loads((TESTS / "fixtures" / f"pickles-{release}.bin").read_bytes())


@RELEASES
def test_all_load_in_a_process_that_has_imported_nothing(release):
    source = (
        "import pickle, sys; things = pickle.load(open(sys.argv[1], 'rb'))\n"
        "things = {name: pickle.loads(thing) for name, thing in things.items()}\n"
        "things['Run'].log_metrics({'x': 1}); print(len(things))"
    )
    assert python("-c", source, TESTS / "fixtures" / f"pickles-{release}.bin").stdout == "9\n"
    assert runcast.read("runs/p/Run").metrics == {"x": [(0, 1)]}


@RELEASES
@pytest.mark.parametrize("name", LOGGERS)
def test_a_logger_still_logs_a_fit(release, name):
    logger = pickle.loads(pickles(release)[name])
    lit.trainer(logger, max_epochs=1).fit(lit.Model(), lit.loader())
    logger.run.finish()
    assert len(runcast.read(logger.run.dir).metrics["mark"]) == 4


@pytest.mark.parametrize(
    "name",
    [
        "_fronts.watching Sampler",
        "callbacks.lightning._saves Save",
        "callbacks.lightning._stopping StopOnRequest",
    ],
)
def test_a_moved_class_is_found_under_its_old_name(name):
    module, kind = name.split()
    assert pickle.loads(f"cruncast.{module}\n{kind}\n.".encode()).__name__ == kind
