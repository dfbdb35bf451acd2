"""`verify` compares bytes, also with the files of releases that had protobuf encode each row."""

from hypothesis import example, given
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event

from runcast.events import Scalars
from runcast.integrations.tensorboard._summaries import ScalarEvents


@given(
    st.dictionaries(st.text(max_size=200), st.floats(), min_size=1),
    st.integers(-(2**63), 2**63 - 1),
)
@example({"a": 1e39, "b": -1e300, "c": 3.40282355e38, "d": 1e-50, "\x15" * 200: 0.0}, 0)
def test_a_row_has_the_bytes_that_protobuf_gives_it(values, step):
    items = [{"tag": name, "simple_value": value} for name, value in values.items()]
    expected = Event(wall_time=1.5, step=step, summary={"value": items}).SerializeToString()
    rows = [Scalars(1.5, step, values)] * 2
    assert list(ScalarEvents(*values).messages(rows)) == [expected] * 2
