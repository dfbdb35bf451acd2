"""Random histories against random faults. The jobs and commands are forked from one server that
has loaded the SDKs, so that a seed takes seconds.
"""

import contextlib
import json
import multiprocessing
import os
import resource
import signal
import sys
from pathlib import Path

import psutil

import runcast
from runcast._cli import main
from support.loopback import HANG

_ANY_QUERY = r'"query":\s*"(\\n|\s)*query'
ENDPOINTS = {
    "clearml": [
        *("", "auth.login", r"tasks\.(create|started|edit)", r"tasks\.(completed|failed|stopped)"),
        *("add_batch", "^/files", "^/files", r"models\.|add_or_update_model", "edit_hyper_params"),
    ],
    "wandb": [
        *("", "UpsertBucket", "file_stream", "^/blobs/.*media", "^/blobs/.*media"),
        *("CreateRunFiles", "^/blobs/artifact", "CreateArtifact", "CommitArtifact", _ANY_QUERY),
    ],
}
FAULTS = ["down", HANG, 400, 401, 403, 404, 408, 409, 413, 429, 500, 502, 503]
OWN_FAULTS = {"clearml": [], "wandb": ["lag", "lag", "rate limit"]}
# Only with these can a server mean that it will never take one item.
ABOUT_AN_ITEM = {400, 409, 413}

_CLOSE_TIMEOUT = 2
_STUCK_SECONDS = 120
_QUICK_WANDB = {
    "x_file_stream_transmit_interval": 1,
    **{
        f"x_{client}_retry_wait_{bound}_seconds": 0.2
        for client in ("file_stream", "graphql", "file_transfer")
        for bound in ("min", "max")
    },
}

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, "clearml", "wandb", "tensorboard.compat.proto.event_pb2"])


class Process:
    """Forked into a process group of its own, which is killed when the block ends."""

    def __init__(self, work, *arguments):
        self.pipe, theirs = _forks.Pipe()
        self._process = _forks.Process(target=_enter, args=(os.getcwd(), work, theirs, *arguments))
        self._process.start()
        theirs.close()
        self.call()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        groups = [self._process.pid]
        with contextlib.suppress(psutil.Error):  # The delivery process leads a group of its own.
            groups += [child.pid for child in psutil.Process(self._process.pid).children()]
        for group in groups:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
        self._process.join()

    def call(self, *request):
        if request:
            self.pipe.send(request)
        assert self.pipe.poll(_STUCK_SECONDS), f"it is stuck in {request}"
        return self.pipe.recv()

    def wait(self, seconds=_STUCK_SECONDS):
        self._process.join(seconds)
        return self._process.exitcode

    def kill_a_helper(self, chance):
        """The SDK's service, or the delivery process."""
        with contextlib.suppress(psutil.Error, IndexError):
            chance.choice(psutil.Process(self._process.pid).children(recursive=True)).kill()


def _enter(folder, work, pipe, *arguments):
    os.setsid()
    os.chdir(folder)
    os.environ.pop("WANDB_SERVICE", None)
    os.environ["RUNCAST_SOURCE"] = "off"
    os.dup2(os.open("stderr", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    pipe.send(None)
    work(pipe, *arguments)


def _command(pipe, arguments):
    with open("stdout", "w") as sys.stdout:
        main([*arguments, "--json"])


def command(*arguments):
    """Returns the exit code and the JSON."""
    with Process(_command, arguments) as process:
        code = process.wait()
    assert code is not None, f"{arguments} is stuck"
    return code, json.loads(Path("stdout").read_text())


def _train(pipe, tracker, project, delivery, fork=None):
    options = {"settings": _QUICK_WANDB} if tracker == "wandb" else {}
    run = runcast.Run(
        {tracker: options, "tensorboard": {}},
        project=project,
        id="job",
        delivery=delivery,
        close_timeout=_CLOSE_TIMEOUT,
        **(fork or {}),
    )
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    while True:
        method, *arguments = pipe.recv()
        if method == "fill the disk":
            size = (run.dir / "journal.bin").stat().st_size
            resource.setrlimit(resource.RLIMIT_FSIZE, (size + 20, usual[1]))
        elif method == "free the disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        else:
            getattr(run, method)(*arguments)
        pipe.send(None)


def _evaluate(pipe, project):
    run = runcast.Run(project=project, id="job", attach=True, close_timeout=1)
    while True:
        method, *arguments = pipe.recv()
        getattr(run, method)(*arguments)
        pipe.send(None)


class History:
    """Plays one seed. Afterwards no fault is on, and no process is left."""

    def __init__(self, chance, server, tracker, project):
        self.chance, self.server, self.tracker, self.project = chance, server, tracker, project
        self.faults = set()
        self.scalars = {}
        """The value of each call that returned, and that no resume has superseded."""
        self.attached = {}
        """Likewise, of attached processes."""
        self.story = []
        self._step = self._saved_at = self._value = 0
        self._fault = contextlib.ExitStack()

    def play(self):
        with self._fault:
            for number in range(self.chance.choice([1, 1, 2])):
                self._job(is_resume=number > 0)
                self._attach()
                if self.chance.random() < 0.3:
                    self._sync_and_kill()

    def fork(self, project):
        """A job in that project goes on from some step. Its curve is in `scalars` afterwards."""
        self._step = self.chance.choice(list(self.scalars))
        self.scalars = {s: value for s, value in self.scalars.items() if s <= self._step}
        self._note("a fork")
        fork = {"fork_from": f"runs/{self.project}/job", "fork_step": self._step}
        with self._fault, Process(_train, self.tracker, project, "thread", fork) as job:
            self._change_fault()
            self._log(job)
            job.call("flush", 0.3)

    def _job(self, is_resume):
        chance = self.chance
        delivery = chance.choice(["thread"] * 6 + ["process", "later"])
        self._note("a job by", delivery)
        with Process(_train, self.tracker, self.project, delivery) as job:
            if chance.random() < 0.3:
                self._change_fault()
            job.call("log_hparams", {"lr": 0.5, f"job{int(is_resume)}": 1})
            if is_resume:
                job.call("rewind", self._saved_at)
                self._step = self._saved_at
                self.attached = {s: value for s, value in self.attached.items() if s <= self._step}
                self.scalars = {s: value for s, value in self.scalars.items() if s <= self._step}
            if chance.random() < 0.7:
                job.call("flush", 3)
            for _ in range(chance.randrange(2, 6)):
                self._disturb(job)
                self._log(job)
                self._attach()
                job.call("flush", chance.choice([0, 0.1, 0.5]))
            if chance.random() < 0.3:
                self._note("the job is killed")
            else:
                job.call("finish")

    def _attach(self):
        free = [step for step in self.scalars if step not in self.attached]
        if not free or self.chance.random() < 0.6:
            return
        is_killed = self.chance.random() < 0.5
        self._note("a process attaches,", "and is killed" if is_killed else "and finishes")
        with Process(_evaluate, self.project) as evaluator:
            for step in self.chance.sample(free, min(3, len(free))):
                evaluator.call("log_metrics", {"y": step}, step)
                self.attached[step] = step
            evaluator.pipe.send(("finish",))
            evaluator.pipe.poll(self.chance.choice([0, 0.002, 0.02]) if is_killed else 60)

    def _disturb(self, job):
        what = self.chance.choice(["fault"] * 6 + ["nothing"] * 2 + ["helper", "disk"])
        if what == "fault":
            self._change_fault()
        elif what == "helper":
            self._note("a helper is killed")
            job.kill_a_helper(self.chance)
        elif what == "disk":
            self._note("the disk is full")
            job.call("fill the disk")
            self._log(job)
            job.call("flush", 0.2)
            job.call("free the disk")

    def _log(self, job):
        for _ in range(self.chance.randrange(1, 8)):
            self._step, self._value = self._step + 1, self._value + 1
            job.call("log_metrics", {"x": self._value}, self._step)
            self.scalars[self._step] = self._value
        if self.chance.random() < 0.7:
            job.call("log_image", "image", [[self._value % 256, self._value // 256]], self._step)
        if self.chance.random() < 0.5:
            Path("model.ckpt").write_text(f"weights {self._value}")
            job.call("log_checkpoint", "model.ckpt", self._step)
            self._saved_at = self._step

    def _change_fault(self):
        self._fault.close()
        fault = self.chance.choice([*FAULTS, *OWN_FAULTS[self.tracker], None, None, "slow"])
        endpoint = self.chance.choice(ENDPOINTS[self.tracker])
        self._note(fault, endpoint)
        self.faults.add(fault)
        if fault == "slow":
            self._fault.enter_context(self.server.slow())
        elif fault == "lag":
            self._fault.enter_context(self.server.having(lag=60))
        elif fault == "rate limit":
            self._fault.enter_context(self.server.having(queries_per_minute=0))
        elif fault:
            self._fault.enter_context(self.server.failing(fault, endpoint))

    def _sync_and_kill(self):
        self._change_fault()
        seconds = self.chance.uniform(0.1, 1.5)
        self._note("sync is killed after", seconds)
        with Process(_command, ["sync"]) as sync:
            sync.wait(seconds)

    def _note(self, *words):
        self.story.append(f"step {self._step}: {' '.join(map(str, words))}")
