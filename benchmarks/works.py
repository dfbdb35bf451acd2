"""Each piece of work: who takes part, and which rows of docs/performance.md come of it."""

from typing import NamedTuple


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
    patience: float = 60
    """The seconds after which a stock logger is taken to hang."""
    start_method: str = "forkserver"

    @property
    def contestants(self):
        figures = (figure for row in self.rows for figure in (row.figure, row.over) if figure)
        return list(dict.fromkeys(figure.rpartition(" of ")[2] for figure in figures))


def against(label, field, *others):
    rows = ((f"{label}, runcast over {NAMES[name]}", f"{field} of {name}") for name in others)
    return [Row(text, f"{field} of runcast", over) for text, over in rows]


def step(loop, function, *contestants):
    rows = [Row(f"{loop}, {NAMES[name]}", f"ratio of {name}") for name in contestants]
    return Work("A 3 ms step, over the same step with no logger", function, rows)


NAMES = {
    "runcast": "runcast",
    "stock": "stock",
    "swanlab": "SwanLab",
    "trackio": "Trackio",
    "none": "no logger, as a control",
}
CALL, LONG_RUNS = "A call with ten scalars", "Ten scalars a step"
WIDE = "seconds of runcast:10000"

WORKS = {
    "call": Work(
        CALL,
        "calls.scalars",
        [
            Row("The median call", "median of runcast", unit="µs"),
            *against("The median call", "median", "stock", "swanlab", "trackio"),
            Row("The 99th percentile", "p99 of runcast", unit="µs"),
            Row("The 99th percentile, over the median", "p99 of runcast", "median of runcast"),
            *against("The 99th percentile", "p99", "stock", "swanlab", "trackio"),
            *against("CPU time of all processes", "cpu", "stock"),
            *against("From building the logger to the first call's return", "first", "stock"),
        ],
        rounds=3,
    ),
    "floor": Work(
        CALL, "calls.beside_floor", [Row("The median call, over the floor", "ratio of runcast")]
    ),
    "lightning": step("Lightning", "training.lightning", "runcast", "stock", "none"),
    "paddle": step("Paddle", "training.paddle_model", "runcast", "stock"),
    "checkpoint": Work(
        "Logging 1 GiB to W&B, over its `torch.save`",
        "big_models.checkpoint",
        [
            Row("A checkpoint that Lightning saved", "ratio of lightning"),
            Row("A checkpoint that Paddle saved", "ratio of paddle"),
            Row("`log_checkpoint`", "ratio of copy"),
            Row("`log_checkpoint` with `immutable=True`", "ratio of link"),
            Row("W&B's own `log_model`", "ratio of stock"),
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
            Row("That `read`, over bare decoding", "read of runcast", "decode of runcast"),
        ],
    ),
    "sync": Work(
        LONG_RUNS,
        "long_runs.syncing",
        [
            Row("`sync` of a million steps to TensorBoard", "sync of tensorboard", unit="s"),
            Row("That `sync`, over bare decoding", "sync of tensorboard", "decode of tensorboard"),
            Row("`ls` of a million steps", "ls of tensorboard", unit="s"),
        ],
    ),
    "forking": Work(
        LONG_RUNS,
        "long_runs.forking",
        [
            Row("`Run(fork_from=)` of 100,000 steps", "fork of runcast", unit="s"),
            Row("That fork, over bare decoding", "fork of runcast", "decode of runcast"),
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
        ],
    ),
    "keys": Work(
        "100 steps, to the end of `finish`",
        "calls.wide_steps",
        [
            Row("10,000 keys", WIDE, unit="s"),
            Row("10,000 keys, over 1,000 keys", WIDE, "seconds of runcast:1000"),
            Row("10,000 keys, runcast over stock", WIDE, "seconds of stock:10000"),
        ],
        patience=180,
    ),
    "memory": Work(
        "What logging adds to the memory of all processes",
        "calls.memory",
        [
            Row("Resident memory", "rss of runcast", unit="MiB"),
            *against("Resident memory", "rss", "stock"),
            *against("With shared pages counted once (PSS)", "pss", "stock"),
        ],
        start_method="spawn",  # A fork would count each of its parent's pages that it touches.
    ),
}
