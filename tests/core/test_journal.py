from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from runcast._store.journal import encode, read_events
from runcast.events import Scalars, Text

STEPS = st.integers(-(2**62), 2**62)
EVENTS = st.lists(
    st.builds(Scalars, st.just(1.0), STEPS, st.dictionaries(st.text(), st.floats(allow_nan=False)))
    | st.builds(Text, st.just(1.0), STEPS, st.text(), st.text()),
    min_size=1,
    max_size=8,
)


def read(records):
    path = Path("journal.bin")
    path.write_bytes(b"".join(records))
    return list(read_events(path))


@given(EVENTS)
def test_events_come_back_and_reading_can_go_on_from_any_of_them(events):
    found = read(map(encode, events))
    assert found == events
    for index, event in enumerate(found):
        assert list(read_events(Path("journal.bin"), event.position)) == events[index + 1 :]


@given(EVENTS, st.data())
def test_a_torn_record_costs_only_itself(events, data):
    records = list(map(encode, events))
    index = data.draw(st.integers(0, len(events) - 1))
    records[index] = records[index][: data.draw(st.integers(0, len(records[index]) - 1))]
    assert read(records) == events[:index] + events[index + 1 :]


@given(EVENTS, st.data())
def test_a_damaged_record_costs_only_itself(events, data):
    records = [bytearray(encode(event)) for event in events]
    index = data.draw(st.integers(0, len(events) - 1))
    offset = data.draw(st.integers(0, len(records[index]) - 1))
    records[index][offset] ^= data.draw(st.integers(1, 255))
    assert read(records) == events[:index] + events[index + 1 :]


@given(EVENTS, st.binary() | st.just(bytes(200_000)))
def test_rubbish_between_records_costs_nothing(events, rubbish):
    assert read(rubbish + encode(event) for event in events) == events
