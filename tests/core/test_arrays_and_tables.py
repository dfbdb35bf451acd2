import collections
import dataclasses
import datetime
import decimal
import math

import ml_dtypes
import numpy as np
import pandas
import PIL.Image
import pytest

import runcast
from runcast import Run, RuncastError
from runcast._media import tables


class OnlyDLPack:
    def __init__(self, values):
        self._array = np.array(values, np.float32)

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class OnlyArray:
    """As JAX's arrays of bfloat16 are."""

    def __init__(self, values):
        self._array = np.array(values, ml_dtypes.bfloat16)

    def __array__(self, dtype=None, copy=None):
        return self._array


class OnlyInterface:
    def __init__(self, values):
        self._array = np.array(values, np.float16)
        self.__array_interface__ = self._array.__array_interface__


def float8(values):
    return np.array(values, ml_dtypes.float8_e4m3fn)[()]


@pytest.mark.parametrize("make", [OnlyDLPack, OnlyArray, OnlyInterface, float8])
def test_any_array_serves_wherever_a_number_or_an_array_is_taken(make):
    with Run([], on_error="raise") as run:
        run.log_metrics({"x": make(0.5)}, step=make(3))
        run.log_summary({"x": make([0.5])})
        run.log_hparams({"lr": make(0.5), "betas": make([0.5, 1])})
        run.log_image("image", make([[0, 2]]), value_range=(make(0), make(2)))
        run.log_video("video", [make([[0, 1], [1, 0]])] * 2, fps=make(2))
        run.log_audio("audio", [make(0.5), make(1)], sample_rate=make(8))
        run.log_histogram("histogram", [make(0), make(1), make(1)], bins=2)
        run.log_table("columns", {"a": make([0.5, 1]), "b": [make(2), make([1, 2])]})
        run.log_table("rows", make([[0.5, 1]]))
        run.log_embedding("embedding", make([[0, 1], [1, 0]]), labels=make([1, 2]))
        run.log_roc_curve("curve", make([0, 1]), make([0.25, 0.5]), thresholds=make(4))
        run.log_confusion_matrix("matrix", make([0, 1]), make([1, 1]))
    data = runcast.read(run.dir)
    media = {key: event for key, [event] in data.media.items()}
    assert (data.metrics, data.summary) == ({"x": [(3, 0.5)]}, {"x": 0.5})
    assert data.hparams == {"lr": 0.5, "betas": [0.5, 1]}
    assert np.array(PIL.Image.open(data.images["image"][0][1])).tolist() == [[0, 255]]
    assert media["histogram"].counts == [1, 2]
    assert media["columns"].rows == [[0.5, 2], [1, "[1.0, 2.0]"]]
    assert media["rows"].rows == [[0.5, 1]]
    assert media["embedding"].labels == [["1.0"], ["2.0"]]
    assert (media["curve"].area, media["matrix"].counts) == (1, [[0, 1], [0, 1]])
    assert {"video", "audio"} <= media.keys()


@pytest.mark.parametrize(
    "value", [np.datetime64("2024-01-02", "ns"), np.timedelta64(9, "ns"), datetime.timedelta(1)]
)
def test_a_date_or_a_duration_is_no_metric(value):
    with Run([], on_error="raise") as run, pytest.raises(RuncastError, match="date or a duration"):
        run.log_metrics({"x": value})


def table_of(value, columns=None):
    fields = tables.capture(value, columns).encode(None)
    return fields["columns"], fields["rows"]


COLUMNS = {
    "when": [datetime.datetime(2024, 1, 2), None],
    "took": [datetime.timedelta(seconds=-90), None],
    "count": [1, None],
    "word": ["a", None],
}
FRAME = pandas.DataFrame(COLUMNS).astype({"when": "M8[ns]", "took": "m8[ns]", "count": "Int64"})
Row = dataclasses.make_dataclass("Row", COLUMNS)


@pytest.mark.parametrize(
    "table",
    [
        COLUMNS,
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.set_index("when"),
        FRAME.to_dict("records"),
        list(FRAME.itertuples(index=False)),
        [Row(*row) for row in zip(*COLUMNS.values(), strict=True)],
        FRAME.astype({"count": object}).to_records(index=False),
        {
            "when": np.array(["2024-01-02", "NaT"], "M8[ns]"),
            "took": np.array([-90 * 10**9, "NaT"], "m8[ns]"),
            "count": np.ma.array([1, 2], mask=[False, True]),
            "word": pandas.Categorical(["a", None]),
        },
    ],
)
def test_dates_durations_and_gaps_keep_their_meaning(table):
    rows = [["2024-01-02 00:00:00", "-0:01:30", 1, "a"], [None] * 4]
    assert table_of(table) == (list(COLUMNS), rows)


def test_cells_lose_nothing():
    cells = [
        np.datetime64("2024-01-02T00:00:00.000000001"),
        np.datetime64("2024-01-02"),
        np.timedelta64(5, "ns"),
        np.timedelta64(2, "M"),
        pandas.Timestamp("2024-01-02", tz="UTC"),
        decimal.Decimal("1.5"),
        np.float32("inf"),
    ]
    assert table_of([cells])[1][0] == [
        *("2024-01-02 00:00:00.000000001", "2024-01-02", "5 nanoseconds", "2 months"),
        *("2024-01-02 00:00:00+00:00", 1.5, math.inf),
    ]
    assert math.isnan(table_of({"loss": np.array([1, np.nan], np.float32)})[1][1][0])


def test_series_levels_and_named_tuples_give_their_names():
    frame = pandas.DataFrame({"a": [1, 1], "b": [1, 2]})
    assert table_of(frame["b"]) == (["b"], [[1], [2]])
    grouped = frame.groupby("a").agg({"b": ["min", "max"]})
    assert table_of(grouped) == (["a", "b/min", "b/max"], [[1, 1, 2]])
    pair = collections.namedtuple("Pair", "a b")(1, 2)
    assert table_of([pair], ["x", "y"]) == (["x", "y"], [[1, 2]])


def test_gaps_in_numbers_are_nan():
    with Run([]) as run, pytest.warns(runcast.RuncastWarning, match="left out"):  # noqa: PT031
        run.log_histogram("h", pandas.Series([1, pandas.NA, decimal.Decimal(2)]), bins=2)
        run.flush()
    assert runcast.read(run.dir).media["h"][0].counts == [1, 1]
