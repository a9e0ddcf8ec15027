"""Whatever is sent is taken or refused, and never raises."""

import json

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from recallwatch.core.errors import Refusal
from recallwatch.core.times import EARLIEST, LATEST, parse_timestamp
from recallwatch.ingest import bodies
from recallwatch.ingest.rows import check
from recallwatch.settings import Settings
from recallwatch.store import entries
from recallwatch.store.registry import new_model
from tests.support.request_bodies import COLUMNS, LINES, arrow

atoms = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.sampled_from(["a", 0, 1, 0.5])
)
anything = st.recursive(
    atoms, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab", max_size=2), inner), max_leaves=4
)
row = st.dictionaries(st.sampled_from(bodies.EVENTS.fields), anything, max_size=3)
plausible = st.builds(
    dict.__or__, st.sampled_from([{"score": 1}, {"scores": {"a": 1}}, {"id": 1, "label": 1}, {}]), row
)


def take(body, is_label):
    """Every row is accepted or rejected, or else the request is refused. Anything else raises."""
    limits = Settings()
    try:
        columns = bodies.read(body, bodies.LABELS if is_label else bodies.EVENTS, False, limits)
        checked = check(columns, is_label, new_model("m", 0), limits, 2e9)
    except Refusal as refusal:
        assert refusal.detail
        return
    assert checked.batch.size + len(checked.rejections.listed()) == columns.size
    json.dumps(checked.rejections.listed(), ensure_ascii=False).encode()
    if checked.batch.size:
        assert entries.joined([entries.RowsEntry.of(checked.batch, 2e9, is_label)]).size == checked.batch.size


@settings(max_examples=200)
@given(plausible | st.lists(plausible | anything, max_size=4), st.booleans())
def test_any_json_is_taken_or_refused(document, is_label):
    take(json.dumps(document).encode(), is_label)


RICH = COLUMNS | {
    "id": ["a", "b", None],
    "segments": [{"k": "v"}] * 3,
    "version": pa.array(["v"] * 3).dictionary_encode(),
}


@settings(max_examples=600)
@given(
    st.sampled_from([LINES.encode(), arrow(RICH), arrow(COLUMNS)]),
    st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 255))),
)
def test_damaged_bytes_are_taken_or_refused(body, damage):
    body = bytearray(body)
    for at, byte in damage:
        body[at % len(body)] = byte
    take(bytes(body), False)


@settings(max_examples=300)
@given(atoms | st.from_regex(r"\A\d{4}-[01]\d-[0-3]\d([T ][0-2]\d:[0-6]\d:[0-6]\d(\.\d+)?(Z|[+-]\d\d:\d\d)?)?\Z"))
def test_any_timestamp_is_in_range_or_refused(value):
    try:
        assert EARLIEST <= parse_timestamp(value) <= LATEST
    except Refusal as refusal:
        assert refusal.field == "timestamp"
