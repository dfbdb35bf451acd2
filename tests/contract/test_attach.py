"""What another process adds to a run reaches the same run in each tracker, once."""

import numpy as np
import pytest

from runcast import Run


@pytest.mark.parametrize("is_live", [True, False])
def test_it_reaches_the_same_run(tracker, project, is_live, monkeypatch):
    monkeypatch.setattr("runcast._run.session.TIMER_SECONDS", 0.1)
    run = Run(tracker.backends, project=project, name="training")
    run.log_hparams({"lr": 0.5})
    for step in range(3):
        run.log_metrics({"loss": step}, step)
    if not is_live:
        run.finish()
    before = None if is_live else tracker.read(project).status
    with pytest.raises(ZeroDivisionError), Run(id=run.id, attach=True) as evaluator:  # noqa: PT012
        evaluator.log_hparams({"lr": 9})
        evaluator.log_metrics({"test/score": 7}, 1)
        evaluator.log_image("picture", np.full((2, 2, 3), 9, np.uint8), 1)
        raise ZeroDivisionError
    run.finish()
    seen = tracker.read(project)
    assert (seen.scalars["test/score"], seen.steps("loss")) == ([(1, 7)], [0, 1, 2])
    assert ([step for step, _ in seen.images["picture"]], seen.hparams["lr"]) == ([1], 0.5)
    assert seen.status == before or (is_live and seen.status != "failed")
