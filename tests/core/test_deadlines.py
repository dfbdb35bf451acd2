"""Each wait ends at its deadline, and none holds up another thread's logging."""

import signal
import threading

import pytest

import runcast
from runcast import Run, RuncastWarning
from runcast._media import images
from runcast._run import media_queue, state
from support.backends import Recording
from support.processes import finished, only_run, python, script, started, wait_until


@pytest.fixture
def encoder(monkeypatch):
    """Images stay in the queue until it is set, so a wait with no deadline would never end."""
    may_encode, stored = threading.Event(), images.stored
    monkeypatch.setattr(images, "stored", lambda *args: may_encode.wait() and stored(*args))
    yield may_encode
    may_encode.set()


def queue_images(run, count=15):
    for step in range(count):
        run.log_image("image", [[step]], step)


@pytest.mark.filterwarnings("ignore:.*flush timed out:runcast.RuncastWarning")
def test_flush_returns_with_media_in_the_queue(encoder):
    with Run(Recording()) as run:
        queue_images(run)
        with pytest.warns(RuncastWarning, match="Encoding continues"):
            run.flush(0.1)
        encoder.set()
    assert len(runcast.read(run.dir).images["image"]) == 15


def test_finish_records_the_status_in_time_and_the_media_follows(encoder, capsys):
    run = Run(backend := Recording(), close_timeout=0.2)
    queue_images(run)
    run.finish("pruned")
    assert runcast.read(run.dir).status == "pruned"
    assert "not delivered to recording (out of time)" in capsys.readouterr().err

    encoder.set()
    assert wait_until(lambda: backend.statuses) == ["pruned"]
    data = runcast.read(run.dir)
    assert (data.status, len(data.images["image"])) == ("pruned", 15)
    assert sum(isinstance(event, runcast.events.Image) for event in backend.events) == 15


@pytest.mark.parametrize(
    "wait",
    [
        lambda run: run.flush(),
        lambda run: run.finish(),
        lambda run: run.rewind(100),
        lambda run: run.log_image("more", [[1]], 0),
    ],
    ids=["flush", "finish", "rewind", "full queue"],
)
def test_a_thread_logs_while_another_waits(wait, encoder, monkeypatch):
    run = Run([], close_timeout=1000)
    queue_images(run)
    monkeypatch.setattr(media_queue, "QUEUE_BYTES", 0)
    monkeypatch.setattr(state, "MEDIA_SECONDS", 1000)
    waiting = threading.Thread(target=wait, args=(run,))
    waiting.start()
    waiting.join(0.2)

    run.log_metrics({"x": 1}, 0)
    assert waiting.is_alive()
    assert runcast.read(run.dir).metrics == {"x": [(0, 1)]}
    encoder.set()
    waiting.join()
    run.finish()


def test_a_queue_that_stays_full_costs_one_item_and_a_warning(encoder, monkeypatch):
    with Run([]) as run:
        queue_images(run, 2)
        monkeypatch.setattr(media_queue, "QUEUE_BYTES", 0)
        monkeypatch.setattr(state, "MEDIA_SECONDS", 0.05)
        with pytest.warns(RuncastWarning, match="Cannot log the image 'more': earlier media"):
            run.log_image("more", [[1]], 0)
        encoder.set()
    assert list(runcast.read(run.dir).images) == ["image"]


def test_a_frozen_delivery_process_holds_up_no_call():
    source = """
        import warnings, psutil, runcast
        warnings.simplefilter("ignore")
        with runcast.Run("tensorboard", delivery="process", close_timeout=0.1) as run:
            run.log_metrics({"x": 1})
            run.flush(60)
            psutil.Process().children()[0].suspend()
            delivery = run._state.session.delivery
            for _ in range(5000):  # More than a pipe holds.
                delivery.flush(0)
    """
    assert "not delivered to tensorboard" in python(script(source)).stderr


def test_sigterm_says_how_much_media_it_drops():
    source = """
        import threading, time, runcast
        from runcast._media import images
        from runcast._hooks import signals

        signals.SIGTERM_SECONDS = 1
        run = runcast.Run([])
        run.log_image("image", [[0]], 0)
        run.flush()
        images.stored = lambda *args: threading.Event().wait()
        for step in range(1, 301):
            run.log_image("image", [[step % 256]], step)
        print(flush=True)
        time.sleep(60)
    """
    with started(script(source)) as process:
        process.stdout.readline()
        process.terminate()
        assert "300 images or other media" in finished(process, -signal.SIGTERM).stderr
    assert (only_run().status, len(only_run().images["image"])) == ("interrupted", 1)


def test_ctrl_c_inside_log_calls_leaves_no_lock_held():
    source = """
        import random, signal, threading, runcast

        def interrupt(*args):
            if is_logging:
                raise KeyboardInterrupt

        run, chance, caught, is_logging = runcast.Run([]), random.Random(0), 0, False
        run.log_metrics({"x": 0}, 0)
        signal.signal(signal.SIGALRM, interrupt)
        while caught < 400:
            try:
                is_logging = True
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 5e-4))
                while True:
                    run.log_image("image", [[1]], 0)
                    run.log_metrics({"x": 0}, 0)
            except KeyboardInterrupt:
                is_logging, caught = False, caught + 1
        other = threading.Thread(target=lambda: (run.log_image("last", [[1]], 1), run.finish()))
        other.start()
        other.join()
    """
    assert python(script(source)).stderr.splitlines()[:-2] == []
    assert (only_run().status, len(only_run().images["last"])) == ("finished", 1)


def test_after_ctrl_c_in_the_opening_the_next_call_opens_and_delivers():
    class Interrupted(Recording):
        name = "interrupted"

        def attach(self, flush):
            if interrupts:
                raise interrupts.pop()

    interrupts, backends = [KeyboardInterrupt], [Recording(), Interrupted()]
    with Run(backends) as run:
        with pytest.raises(KeyboardInterrupt):
            run.log_metrics({"x": 0}, 0)
        run.log_metrics({"x": 1}, 1)
    assert [(b.steps, b.statuses) for b in backends] == [([1], ["finished"])] * 2


def test_sigterm_during_the_wait_of_finish_says_what_is_not_delivered():
    source = """
        import os, signal, time, runcast
        from support.backends import Recording

        class Hanging(Recording):
            def close(self, status):
                time.sleep(0.3)
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(1000)

        with runcast.Run(Hanging()) as run:
            run.log_metrics({"x": 0}, 0)
    """
    waits = "_hooks.signals.SIGTERM_SECONDS=0.2"
    stderr = python(script(source), code=-signal.SIGTERM, TEST_WAITS=waits).stderr
    assert ("not delivered to recording" in stderr, only_run().status) == (True, "finished")
