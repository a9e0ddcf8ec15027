import numpy as np
import pytest

from recallwatch.core.times import DAY, HOUR, format_timestamp, parse_timestamp
from tests.support.histories import CLASSES, History, service  # noqa: F401
from tests.support.in_process import running_api

pytestmark = pytest.mark.usefixtures("fixed_clock")

MODEL = "/v1/models/m"


def ids(api, **query):
    return [one["id"] for one in api.read("examples", **{"window": "all", "limit": 1000} | query)["examples"]]


def stored_text(api):
    """Every id that the store holds for examples."""
    from recallwatch.store.examples import days

    model = api.store.models.get("m")
    found = []
    for partition in api.store.partitions(model):
        for field in partition.read([("HKEYS", partition.key("examples"))])[0]:
            day, number = map(int, field.split(b":"))
            found += days.read(days.EXAMPLES, partition, day, number + 1)[-1].ids
    return found


def misses(names, **columns):
    return {"id": list(names), "score": [0.1] * len(names), "label": [1] * len(names)} | columns


def true_examples(history, kind, class_name, threshold, negative):
    found = set()
    for (name, version), row in history.predictions.items():
        flagged, true = history.decision(row, class_name, threshold)
        true = False if true is None and negative else true
        if true is not None and flagged != true and flagged == (kind == "fp"):
            found.add((name, version, row["timestamp"], row["segments"]["country"]))
    return found


@pytest.mark.parametrize(
    ("task", "unlabelled", "examples", "seed"),
    [
        ("binary", "ignore", 10_000, 0),
        ("binary", "negative", 10_000, 1),
        ("binary", "negative", 12, 2),
        ("multiclass", "ignore", 10_000, 3),
        ("multilabel", "negative", 10_000, 4),
    ],
)
def test_examples_are_the_true_mistakes_through_corrections_and_deletions(service, task, unlabelled, examples, seed):  # noqa: F811
    classes = {} if task == "binary" else {"classes": CLASSES}
    settings = {"labels": {"unlabelled": unlabelled}, "retention": {"minute": "30d"}, "partitions": 1 + seed % 2}
    service.api.configure(task=task, examples=examples, **settings, **classes)
    history, seen = History(service, seed, task), 0
    for _ in range(3):
        history.play(6)
        for kind in ("fn", "fp"):
            for threshold in (None, 0.3, 0.7):
                name = None if task == "binary" else history.random.choice(CLASSES)
                query = {"kind": kind, "class": name, "threshold": threshold, "window": "5d", "limit": 1000}
                reply = service.api.read("examples", **{key: value for key, value in query.items() if value})
                found = [
                    (one["id"], one["version"], parse_timestamp(one["timestamp"]), one["segments"]["country"])
                    for one in reply["examples"]
                ]
                true = true_examples(history, kind, name, threshold, unlabelled == "negative")
                assert len(set(found)) == len(found)
                assert set(found) == true if threshold is None and examples > 100 else set(found) <= true
                seen += len(found)
    assert seen > 30


def test_an_example_has_its_facts_and_a_link_whichever_came_first(api):
    api.configure(example_url="https://example.com/tx/{id}?tab=risk")
    api.label({"id": "a/b?c#<d>", "label": 1})
    event = {"score": 0.123456789, "version": "v7", "segments": {"country": "BR"}}
    api.feed(
        [{"id": "a/b?c#<d>", "timestamp": "2020-03-01T10:00:00Z"} | event, {"id": 17} | event, event | {"label": 1}]
    )
    assert ids(api) == ["a/b?c#<d>"]
    api.label({"id": "17", "label": 1})
    newest, oldest = api.read("examples", window="all")["examples"]
    assert newest["id"] == "17"
    assert oldest == event | {
        "id": "a/b?c#<d>",
        "label": 1,
        "timestamp": "2020-03-01T10:00:00Z",
        "class_name": None,
        "prediction": None,
        "url": "https://example.com/tx/a%2Fb%3Fc%23%3Cd%3E?tab=risk",
    }
    assert ids(api, window="1h") == ids(api, limit=1) == ["17"]
    assert ids(api, segment="country:DE") == ids(api, version="v8") == ids(api, kind="fp") == []


@pytest.mark.parametrize(
    "template",
    ["javascript:alert(1)//{id}", "https://{id}.example.com/", "https://example.com{id}", "https://a.com/tx"],
)
def test_a_link_must_be_http_and_an_id_cannot_choose_its_host(api, template):
    response = api.put(MODEL, json={"example_url": template})
    assert (response.status_code, response.json()["field"]) == (422, "example_url")


def test_a_multiclass_example_names_both_classes(api):
    api.feed({"id": "a", "scores": {"cat": 0.7, "dog": 0.3}, "label": "dog"})
    for kind, name, score in (("fn", "dog", 0.3), ("fp", "cat", 0.7)):
        (one,) = api.read("examples", kind=kind)["examples"]
        assert (one["class_name"], one["score"], one["label"], one["prediction"]) == (name, score, "dog", "cat")


def test_a_new_threshold_decides_for_late_labels_and_for_what_was_kept(api):
    api.feed({"id": ["low", "middle", "late"], "score": [0.1, 0.4, 0.7], "label": [1, 1, None]})
    api.patch(MODEL, json={"threshold": 0.3})
    assert ids(api) == ["low"]
    api.patch(MODEL, json={"threshold": 0.8}, params={"since": "always"})
    api.label({"id": "late", "label": 1})
    assert sorted(ids(api)) == ["late", "low", "middle"]
    assert "only this threshold" in api.read("examples", threshold=0.9)["warnings"][0]
    api.patch(MODEL, json={"threshold": 0.2}, params={"since": "always"})
    api.label({"id": "late", "label": 0})
    assert sorted(ids(api, threshold=0.9)) == ["low", "middle"]


def test_a_rare_slice_keeps_examples_among_many_misses_also_on_older_days(service):  # noqa: F811
    service.api.configure(examples=2000)
    random, day = np.random.default_rng(0), service.now // DAY * DAY - 4 * DAY
    country = np.append(random.choice(["US", "DE", "FR", "JP"], 19_800), ["BR"] * 200)
    segments = {"country": country.tolist(), "os": random.choice(["ios", "android"], 20_000).tolist()}
    times = (day + np.append(random.integers(DAY, size=19_800), random.integers(HOUR, size=200))).tolist()
    service.feed(misses(range(20_000), segments=segments, timestamp=times))
    hour = {"start": format_timestamp(day), "window": "1h"}
    assert len(ids(service.api, segment="country:BR", **hour)) >= 40
    service.feed(misses(["a", "b"], timestamp=[day + DAY, day + 2 * DAY]))
    assert len(stored_text(service.api)) == 200 + 2
    assert len(ids(service.api, segment="country:BR")) >= 10


def test_values_whose_combination_found_no_place_are_found():
    with running_api(max_segment_combinations=2) as api:
        api.configure()
        api.feed(misses("abcd", segments={"country": ["BR", "DE", "DE", "BR"], "os": ["x", "y", "x", "y"]}))
        assert sorted(ids(api, segment="country:BR")) == ["a", "d"]
        assert sorted(ids(api, segment=["country:DE", "os:x"])) == ["c"]


def test_many_small_commits_stay_within_the_quota(service):  # noqa: F811
    service.api.configure(examples=5)
    for number in range(30):
        service.feed(misses([number]))
        assert len(stored_text(service.api)) <= 10
    assert len(ids(service.api)) == 5


def test_ids_are_erased_by_a_deletion_by_retention_and_by_a_setting_of_0(service):  # noqa: F811
    api = service.api
    api.configure(retention={"minute": "1d", "hour": "5d", "day": "5d"})
    service.feed(
        misses(["old", "bad", "new"], version=["v1", "v2", "v1"], timestamp=[service.now - 4 * DAY, None, None])
    )
    api.delete(f"{MODEL}/events", params={"version": "v2"})
    service.work()
    assert sorted(stored_text(api)) == ["new", "old"]
    service.advance(3 * DAY)
    assert stored_text(api) == ids(api) == ["new"]
    api.patch(MODEL, json={"examples": 0})
    service.work()
    assert stored_text(api) == []
    assert "keeps no examples" in api.read("examples")["warnings"][0]


def test_an_idle_worker_notices_a_setting_of_0(api):
    from testbed.servers import eventually

    api.configure()
    api.feed(misses(["a"]))
    assert stored_text(api) == ["a"]
    api.patch(MODEL, json={"examples": 0})
    eventually(lambda: not stored_text(api))


def test_only_the_latest_90_days_are_kept(api):
    api.configure()
    api.feed(misses(range(100), timestamp=[1e9 + DAY * day for day in range(100)]))
    assert ids(api) == [str(day) for day in range(99, 9, -1)]
    assert "kept for 90 days" in api.read("examples", window="all", limit=100)["warnings"][0]


@pytest.mark.parametrize("default", [0, 7])
def test_the_default_is_for_new_models_and_with_0_no_id_reaches_the_store(default):
    with running_api(workers=0, examples=default) as api:
        api.post(f"{MODEL}/events", json=misses(["customer-4711"]))
        (partition,) = api.store.partitions(api.store.models.get("m"))
        assert ("customer-4711" in str(partition.read([("XRANGE", partition.key("stream"), "-", "+")]))) == bool(
            default
        )
        assert api.configure(threshold=0.3)["examples"] == default
        assert api.patch(MODEL, json={"examples": 3}).json()["examples"] == api.configure()["examples"] == 3
        assert api.patch(MODEL, json={"examples": None}).json()["examples"] == default
