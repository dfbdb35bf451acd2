"""A run of the user's own is confirmed like any other, and keeps the status that they gave it."""

import warnings

import pytest

from runcast import Run, RuncastWarning
from support.commands import standing, sync
from support.trackers import WANDB
from support.wandb_runs import QUICK, log, save


@pytest.fixture
def own(server, project):
    import wandb

    run = wandb.init(project=project, reinit="create_new", settings=wandb.Settings(**QUICK))
    yield run
    run.finish()


@pytest.mark.parametrize("where", ["^/blobs/.*media", "^/blobs/artifact", "history.jsonl"])
def test_what_it_lacks_is_known_and_sync_leaves_its_status(where, own, server, project):
    with server.failing(403, where):
        with Run({"wandb": {"adopt": own, "settings": QUICK}}) as run:
            log(run, range(3))
            run.log_image("image", [[1]], 0)
            save(run, "weights")
        assert standing()["state"] == "behind"
        own.finish(exit_code=1)
    server.runs[project, own.id].state = "failed"  # As a refused history leaves it, in time.
    sync()
    seen = WANDB.read(project)
    assert (seen.steps("x"), len(seen.images["image"])) == ([0, 1, 2], 1)
    assert (seen.model("latest").files, seen.status) == ({"model.ckpt": b"weights"}, "failed")


def test_rows_that_do_not_show_yet_are_not_given_to_it_twice(own, server, project):
    run = Run({"wandb": {"adopt": own}})
    with server.having(lag=60):
        log(run, range(2))
        run.finish()
    assert standing()["state"] == "behind"
    log(run, [2])
    run.finish()
    assert (WANDB.read(project).steps("x"), standing()["state"]) == ([0, 1, 2], "delivered")


def test_what_is_logged_while_it_finishes_waits_for_that_to_end(own, server, project):
    from wandb.sdk.wandb_run import TeardownHook, TeardownStage

    def log_in_the_middle():
        run.log_table("table", [[1]], 0, columns=["a"])
        with pytest.warns(RuncastWarning, match="flush timed out") as waited:
            run.flush(timeout=1)
        assert [found.category for found in waited].count(RuncastWarning) == 1

    own._teardown_hooks.append(TeardownHook(log_in_the_middle, TeardownStage.LATE))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with Run({"wandb": {"adopt": own, "settings": QUICK}}) as run, own:
            log(run, [0])
    assert [str(w.message) for w in caught if w.category is RuncastWarning] == []
    seen = WANDB.read(project)
    assert (seen.steps("x"), seen.tables) == ([0], {"table": [(0, [["a"], [1]])]})


def test_its_finish_is_its_own_again_after_the_last_run(own):
    finish = own._finish
    first, second = (Run({"wandb": {"adopt": own}}) for _ in range(2))
    for run in (first, second):
        run.log_hparams({"lr": 1})
        run.flush()
    first.finish()
    assert own._finish != finish
    second.finish()
    assert own._finish == finish
