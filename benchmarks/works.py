"""Each piece of work: who takes part, and which rows of docs/performance.md come of it."""

from typing import NamedTuple

from benchmarks.contestants import FOUR


class Row(NamedTuple):
    """A figure is "field of contestant", alone or over another. No two have the same label."""

    label: str
    figure: str
    over: str | None = None
    unit: str = "times"


class Work(NamedTuple):
    """`function` takes a contestant's name and a scale, and gives one sample or several."""

    table: str
    """The heading of its first column."""
    function: str
    rows: list[Row]
    rounds: int = 1

    @property
    def contestants(self):
        figures = (figure for row in self.rows for figure in (row.figure, row.over) if figure)
        return list(dict.fromkeys(figure.rpartition(" of ")[2] for figure in figures))


def below_stock(label, field):
    return Row(f"{label}, stock over runcast", f"{field} of stock:tuned", f"{field} of runcast")


def step(loop, function, *contestants):
    labels = {
        "runcast": "runcast",
        "runcast:thread": 'runcast with `delivery="thread"`',
        "stock:tuned": "stock",
        "none": "no logger, as a control",
    }
    rows = [Row(f"{loop}, {labels[name]}", f"ratio of {name}") for name in contestants]
    return Work("A 3 ms step, over the same step with no logger", function, rows)


CALL, OTHER_CALLS, LONG_RUNS = "A call with ten scalars", "Other calls", "Ten scalars a step"

USUAL = {
    "call": Work(
        CALL,
        "calls.scalars",
        [
            Row("The median call, runcast", "median of runcast", unit="µs"),
            Row("The median call, stock", "median of stock:tuned", unit="µs"),
            below_stock("The median call", "median"),
            Row("The 99th percentile, runcast", "p99 of runcast", unit="µs"),
            below_stock("The 99th percentile", "p99"),
            below_stock("CPU time of all processes, up to the close", "cpu"),
            below_stock("From building the logger to the first call's return", "first"),
        ],
        rounds=3,
    ),
    "lightning": step(
        "Lightning", "training.lightning", "runcast", "runcast:thread", "stock:tuned", "none"
    ),
    "paddle": step("Paddle", "training.paddle_model", "runcast", "stock:tuned"),
    "loop": step("A plain Python loop", "training.plain_loop", "runcast"),
    "trial": Work(
        "A trial of one second, by default over by thread",
        "calls.trials",
        [
            Row("A process's first trial", "first of runcast", "first of runcast:thread"),
            Row("Its later trials", "later of runcast", "later of runcast:thread"),
        ],
    ),
    "checkpoint": Work(
        "Logging 2 GiB, over its `torch.save`",
        "big_models.checkpoint",
        [
            Row("`log_checkpoint` to W&B", "copy of runcast"),
            Row("`log_checkpoint` to W&B, `immutable=True`", "link of runcast"),
            Row("`log_checkpoint` with no tracker that uploads", "no upload of runcast"),
            Row("W&B's own `log_model`", "log_model of runcast"),
        ],
    ),
    "histograms": Work(
        "50 million weights and their gradients",
        "big_models.histograms",
        [
            Row("A round of `LogHistograms`", "seconds of runcast", unit="s"),
            Row("That round, over `wandb.watch`", "watch of runcast"),
            Row("That round, over a bare `histc` and norm of each tensor", "bare of runcast"),
        ],
    ),
    "reading": Work(
        LONG_RUNS,
        "long_runs.reading",
        [
            Row("Resume at 3,000 steps", "short resume of runcast", unit="ms"),
            Row("Resume at 300,000 steps", "resume of runcast", unit="ms"),
            Row("`read` of 300,000 steps", "read of runcast", unit="s"),
            Row("That `read`, over bare msgpack decoding", "read of runcast", "decode of runcast"),
        ],
    ),
    "sync": Work(
        LONG_RUNS,
        "long_runs.syncing",
        [
            Row("`sync` of a million steps to TensorBoard", "sync of tensorboard", unit="s"),
            Row("`ls` of a million steps", "ls of tensorboard", unit="s"),
        ],
    ),
    "forking": Work(
        LONG_RUNS,
        "long_runs.forking",
        [
            Row("`Run(fork_from=)` of a million steps", "fork of runcast", unit="s"),
            Row("That fork, over bare msgpack decoding", "fork of runcast", "decode of runcast"),
            Row(
                "`runcast fork` of those, with `--drop` and `--rename`", "copy of runcast", unit="s"
            ),
            Row("Its peak memory, less that for 10,000 steps", "growth of runcast", unit="MiB"),
        ],
    ),
    "ranking": Work(
        LONG_RUNS,
        "long_runs.ranking",
        [
            Row("`ls --best` over 200 runs of 30,000 steps", "ls --best of runcast", unit="s"),
            Row("`read_runs` of those runs", "read_runs of runcast", unit="s"),
            Row("Bare msgpack decoding of those runs", "decode of runcast", unit="s"),
        ],
    ),
    "keys": Work(
        "One scalar a second, to four trackers",
        "long_runs.many_keys",
        [
            Row("CPU time for each, in a run of 10 keys", "cpu of 10", unit="ms"),
            Row("CPU time for each, in a run of 20,000 keys", "cpu of 20000", unit="ms"),
            Row("Bytes written for each, in a run of 10 keys", "bytes of 10", unit="kB"),
            Row("Bytes written for each, in a run of 20,000 keys", "bytes of 20000", unit="kB"),
        ],
    ),
}

FURTHER = {
    "floor": Work(
        OTHER_CALLS,
        "calls.beside_floor",
        [
            Row("Ten scalars, over the floor", "ratio of runcast"),
            Row("A call on another rank, over the floor", "ratio of runcast:rank1"),
        ],
    ),
    "one-tracker": Work(
        OTHER_CALLS,
        "calls.scalars",
        [
            Row(
                f"Ten scalars to `{name}` alone, stock over runcast",
                f"median of stock:{name}",
                f"median of runcast:{name}",
            )
            for name in FOUR
        ],
    ),
    "thousand-keys": Work(
        OTHER_CALLS, "calls.thousand_keys", [below_stock("1,000 scalars", "median")]
    ),
    "media": Work(
        OTHER_CALLS,
        "calls.media",
        [
            below_stock("An image of 256 by 256 pixels", "image"),
            below_stock("A histogram of a million values", "histogram"),
        ],
    ),
    "threads": Work(
        'CPU time for each step, with `delivery="thread"`',
        "training.lightning",
        [
            Row(label, f"cpu of {name} of runcast:thread", unit="µs")
            for name, label in {
                **{name: f"The worker for `{name}`" for name in FOUR},
                "wandb's event loop": "The event loop of W&B's SDK",
                "child processes": "W&B's service, which is another process",
            }.items()
        ],
    ),
    "memory": Work(
        "Growth of memory over a million steps",
        "long_runs.memory",
        [
            Row("With W&B and ClearML offline", "growth of offline", unit="MiB"),
            Row("With both servers down", "growth of down", unit="MiB"),
        ],
    ),
}
