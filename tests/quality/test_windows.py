"""Windows, series and retention."""

from datetime import datetime

import numpy as np
import pytest

from recallwatch.store import buckets
from tests.support import oracle
from tests.support.clocked import Clocked

pytestmark = pytest.mark.usefixtures("fixed_clock")

MINUTE, HOUR, DAY = 60, 3600, 86_400


def seconds(reply):
    return tuple(datetime.fromisoformat(reply[end]).timestamp() for end in ("start", "end"))


@pytest.fixture
def service(monkeypatch):
    with Clocked(monkeypatch) as clocked:
        yield clocked


@pytest.fixture
def events(service):
    random = np.random.default_rng(0)
    service.api.configure(retention={"minute": "3h", "hour": "2d"}, partitions=2)
    times = service.now - np.exp(random.uniform(0, np.log(6 * DAY), 3000))
    scores, labels = random.random(3000), random.integers(0, 2, 3000)
    for part in np.array_split(np.arange(3000), 3):
        service.feed(
            {"score": scores[part].tolist(), "label": labels[part].tolist(), "timestamp": times[part].tolist()}
        )
    return times, scores, labels


def assert_true_to_its_range(reply, events):
    times, scores, labels = events
    start, end = seconds(reply)
    inside = (start <= times) & (times < end)
    assert reply["rows"] == inside.sum()
    assert not inside.any() or reply["counts"] == oracle.counts(scores[inside], labels[inside])


@pytest.mark.parametrize("later", [0, 5 * HOUR, 3 * DAY])
def test_a_window_holds_exactly_the_events_of_the_range_that_it_reports(service, events, later):
    service.advance(later)
    random = np.random.default_rng(later)
    for start, end in np.sort(service.now - np.exp(random.uniform(0, np.log(8 * DAY), (25, 2)))):
        reply = service.api.read(start=start, end=end)
        assert seconds(reply)[0] <= start < end <= seconds(reply)[1]
        assert_true_to_its_range(reply, events)
    for window in ("15m", "24h", "7d", "all"):
        assert_true_to_its_range(service.api.read(window=window), events)


@pytest.mark.parametrize(("window", "step"), [("1h", "1m"), ("5h", "7m"), ("3d", "1h"), ("all", "90m"), ("9d", "2d")])
def test_a_series_tiles_its_window_and_widens_where_fine_buckets_have_expired(service, events, window, step):
    reply = service.api.read("series", window=window, step=step)
    ranges = [seconds(point) for point in reply["points"]]
    assert [start for start, _ in ranges[1:]] == [end for _, end in ranges[:-1]]
    first, last = seconds(service.api.read(window=window))
    assert ranges[0][0] <= first < last <= ranges[-1][1]
    assert ranges[-1][1] - ranges[-1][0] == {"m": MINUTE, "h": HOUR, "d": DAY}[step[-1]] * int(step[:-1])
    for point in reply["points"]:
        assert_true_to_its_range(point, events)


def test_expired_buckets_are_deleted_and_a_longer_retention_does_not_pretend_to_have_them(service, events):
    service.advance(3 * DAY)
    connection = service.api.store.connection
    hashes = (key for key in connection.scan("*:buckets:*") if connection.call("HKEYS", key) != [b"merged"])
    kept = {key.split(b"}:")[1] for key in hashes}
    assert kept == {b"buckets:86400"}
    service.api.patch("/v1/models/m", json={"retention": {"minute": "30d", "hour": "30d"}})
    reply = service.api.read(start=service.now - 3 * DAY - 600, end=service.now - 3 * DAY - 300)
    assert reply["rows"]
    assert_true_to_its_range(reply, events)


def test_events_older_than_every_retention_are_counted_as_such(service):
    service.api.configure(retention={"hour": "7d", "day": "30d"})
    service.feed([{"score": 1, "timestamp": "2020-01-01"}, {"score": 1}])
    assert service.api.read(window="all")["rows"] == 1
    assert service.api.get("/v1/models/m").json()["past_retention"] == 1
    assert seconds(service.api.read(window="90d"))[0] == (service.now // DAY - 30) * DAY
    reply = service.api.post("/v1/models/m/events", json={"score": 1, "timestamp": "2020-01-01"}).json()
    assert "retention.day" in reply["warnings"][0]


def test_a_trickle_into_a_large_bucket_is_exact_and_seldom_rewrites_it(service, monkeypatch):
    random = np.random.default_rng(0)
    scores, labels = random.random(20_600), random.integers(0, 2, 20_600)
    service.feed({"score": scores[:20_000].tolist(), "label": labels[:20_000].tolist()})
    encode, written, then = buckets.codec.encode_all, [], service.now
    monkeypatch.setattr(buckets.codec, "encode_all", lambda stack: written.extend(stack.sizes) or encode(stack))
    for at in range(20_000, 20_600, 20):
        service.feed(
            {"score": scores[at : at + 20].tolist(), "label": labels[at : at + 20].tolist(), "timestamp": then}
        )
        service.advance(21 * MINUTE)  # so the journal is merged
        assert service.api.read()["counts"] == oracle.counts(scores[: at + 20], labels[: at + 20])
    assert 0 < np.mean(np.array(written) > 1000) < 0.1


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("metrics?treshold=0.7", "treshold"),
        ("metrics?threshold=nan", "threshold"),
        ("metrics?version=a&version=b", "version"),
        ("metrics?window=soon", "window"),
        ("metrics?start=2024-03-02&end=2024-03-01", "end"),
        ("metrics?start=20240301", "start"),
        ("metrics?segment=BR", "segment"),
        ("series?step=90s", "step"),
        ("series?step=1m&window=100000d", "window"),
        ("series?step=1m&window=9000d", "step"),
        ("breakdown?by=nothing", "by"),
        ("operating-point?cost_fp=1", "cost_fn"),
        ("compare", "baseline_version"),
    ],
)
def test_a_wrong_query_names_its_field(service, query, field):
    service.feed({"score": 1})
    response = service.api.get(f"/v1/models/m/{query}")
    assert (response.status_code, response.json()["field"]) == (422, field)
