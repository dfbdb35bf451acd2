"""Each piece of work: who takes part, and which rows of docs/performance.md come of it."""

from typing import NamedTuple

from benchmarks.contestants import FOUR


class Row(NamedTuple):
    """A figure is "field of contestant", alone or over another."""

    label: str
    figure: str
    over: str | None = None
    unit: str = "times"


class Work(NamedTuple):
    """`function` takes a contestant's name and a scale, and gives one sample or several."""

    function: str
    rows: list[Row]
    rounds: int = 1

    @property
    def contestants(self):
        figures = (figure for row in self.rows for figure in (row.figure, row.over) if figure)
        return list(dict.fromkeys(figure.rpartition(" of ")[2] for figure in figures))


def below_stock(label, field, name="runcast"):
    return Row(f"{label}, below tuned stock", f"{field} of stock:tuned", f"{field} of {name}")


def step(framework, function):
    loggers = {
        "runcast": "runcast",
        "runcast:thread": "runcast by thread",
        "stock:tuned": "tuned stock",
    }
    rows = [Row(f"{framework}, {label}", f"ratio of {name}") for name, label in loggers.items()]
    return Work(function, [Row(f"{framework}, no logger, as a control", "ratio of none"), *rows])


USUAL = {
    "call": Work(
        "calls.scalars",
        [
            Row("Ten scalars", "median of runcast", unit="µs"),
            Row("The same, by tuned stock", "median of stock:tuned", unit="µs"),
            below_stock("The median", "median"),
            below_stock("The 99th percentile", "p99"),
            Row(
                "Total CPU, children and close included, over tuned stock",
                "cpu of runcast",
                "cpu of stock:tuned",
            ),
            below_stock("From building it to the first call's return", "first"),
        ],
        rounds=2,
    ),
    "lightning": step("Lightning", "training.lightning"),
    "paddle": step("Paddle", "training.paddle_model"),
    "checkpoint": Work(
        "big_models.checkpoint",
        [
            Row("`log_checkpoint` of 2 GiB to W&B, over `torch.save`", "ratio of runcast:wandb"),
            Row("The same, with `immutable=True`", "ratio of runcast:wandb:immutable"),
            Row("The same, with no tracker that uploads", "ratio of runcast:tensorboard"),
            Row("The same, by W&B's `log_model`", "ratio of stock"),
        ],
    ),
    "histograms": Work(
        "big_models.histograms",
        [Row("`LogHistograms` of 50 million weights, over `wandb.watch`", "ratio of runcast")],
    ),
    "reading": Work(
        "long_runs.reading",
        [
            Row("Resume and rewind at 300,000 steps", "resume of runcast", unit="ms"),
            Row("The same at 3,000 steps", "short resume of runcast", unit="ms"),
            Row("`read` of 300,000 steps", "read of runcast", unit="s"),
            Row("The same, over bare msgpack decoding", "read of runcast", "decode of runcast"),
        ],
    ),
    "sync": Work(
        "long_runs.syncing",
        [
            Row("`sync` of a million steps to TensorBoard", "sync of tensorboard", unit="s"),
            Row("`ls` of that run", "ls of tensorboard", unit="s"),
        ],
    ),
    "ranking": Work(
        "long_runs.ranking",
        [
            Row("`ls --best` over 200 runs of 30,000 steps", "ls --best of runcast", unit="s"),
            Row("`read_runs` of those", "read_runs of runcast", unit="s"),
            Row("Bare msgpack decoding of those", "decode of runcast", unit="s"),
        ],
    ),
    "keys": Work(
        "long_runs.many_keys",
        [
            Row("CPU for one scalar a second, in a run of 20,000 keys", "cpu of 20000", unit="ms"),
            Row("The same, in a run of 10 keys", "cpu of 10", unit="ms"),
            Row("Written for it, in a run of 20,000 keys", "bytes of 20000", unit="kB"),
            Row("The same, in a run of 10 keys", "bytes of 10", unit="kB"),
        ],
    ),
}

FURTHER = {
    "floor": Work(
        "calls.beside_floor",
        [
            Row("Ten scalars, over the floor", "ratio of runcast"),
            Row("A call on another rank, over the floor", "ratio of runcast:rank1"),
        ],
        rounds=3,
    ),
    "one-tracker": Work(
        "calls.scalars",
        [
            Row(
                f"To {name} alone, below its own logger",
                f"median of stock:{name}",
                f"median of runcast:{name}",
            )
            for name in FOUR
        ],
    ),
    "thousand-keys": Work("calls.thousand_keys", [below_stock("1,000 keys", "median")]),
    "media": Work(
        "calls.media",
        [
            below_stock("A 256x256 image", "image"),
            below_stock("A histogram of a million values", "histogram"),
        ],
    ),
    "trial": Work(
        "calls.trials",
        [
            Row(
                "A process's first trial of 1 second, over by thread",
                "first of runcast",
                "first of runcast:thread",
            ),
            Row("Its later ones, over by thread", "later of runcast", "later of runcast:thread"),
        ],
        rounds=3,
    ),
    "threads": Work(
        "training.lightning",
        [
            Row(
                f"By thread, CPU of {name} for each step",
                f"cpu of {name} of runcast:thread",
                unit="µs",
            )
            for name in (*FOUR, "wandb's event loop", "child processes")
        ],
    ),
    "memory": Work(
        "long_runs.memory",
        [
            Row("Memory growth over a million steps, offline", "growth of offline", unit="MiB"),
            Row("The same, with both servers down", "growth of down", unit="MiB"),
        ],
    ),
}
