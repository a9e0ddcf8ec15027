"""Verdicts, reports, labels by class and reviews through the client."""

import asyncio
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from recallwatch.client import AsyncClient, Rejected, Unavailable
from testbed.servers import eventually

CLASSES = ["hate", "spam", "scam"]
SCORES = pd.DataFrame(np.full((3, 3), 0.6), columns=CLASSES)
ANSWERS = {"hate": [1, None, None], "spam": [0, 1, None], "scam": [None, None, None]}
ROWS = [dict(zip(CLASSES, row, strict=True)) for row in zip(*ANSWERS.values(), strict=True)]
MEANT = [{"hate": True, "spam": False}, {"spam": True}, None]
BY_CLASS = {
    "a list of dicts": ROWS,
    "a Series of dicts": pd.Series([*MEANT[:2], np.nan]),
    "a dict of arrays": {name: np.array(column, float) for name, column in ANSWERS.items()},
    "a pandas frame in another order": pd.DataFrame(ANSWERS, dtype="Int64")[CLASSES[::-1]],
    "a frame of some classes": pd.DataFrame(ANSWERS, dtype="boolean")[CLASSES[:2]],
    "a polars frame": pl.DataFrame(ANSWERS),
    "a polars struct": pl.DataFrame(ANSWERS).to_struct(),
    "an Arrow table": pa.table(ANSWERS),
    "a matrix": np.array(list(ANSWERS.values()), float).T,
    "lists with gaps": [list(row.values()) for row in ROWS],
}


def stored(sdk, field, ids="abc"):
    return [getattr(sdk.trace(id), field) for id in ids]


@pytest.mark.parametrize("form", BY_CLASS)
def test_an_event_may_answer_for_only_some_classes(sdk, form):
    assert sdk.send(SCORES, BY_CLASS[form], judge=BY_CLASS[form], ids=list("abc")).rejected == 0
    assert stored(sdk, "label") == stored(sdk, "judge") == MEANT


@pytest.mark.parametrize("form", [one for one in BY_CLASS if "Series" not in one])
def test_a_late_row_that_answers_for_no_class_retracts_nothing(sdk, form):
    sdk.send(SCORES, [None, None, ["scam"]], ids=list("abc"))
    classes = CLASSES if form in ("a matrix", "lists with gaps") else None
    reply = sdk.send_labels(list("abc"), BY_CLASS[form], classes=classes)
    assert [error.index for error in reply.errors] == [2]
    assert stored(sdk, "label") == [*MEANT[:2], ["scam"]]


def test_none_among_labels_by_class_retracts_and_a_mixture_with_lists_is_refused(sdk):
    sdk.send(SCORES, [["hate"]] * 3, ids=list("abc"))
    sdk.send_labels(list("abc"), [{"spam": True}, None, {}], judge=[None, None, {"spam": False}])
    assert stored(sdk, "label") == [["hate", "spam"], None, ["hate"]]
    with pytest.raises(Rejected, match="every row as a mapping"):
        sdk.send_labels(list("ab"), [["hate"], {"spam": True}])


def test_a_frame_of_one_class_is_that_classs_answer(sdk):
    sdk.send(SCORES, pd.DataFrame({"hate": [1, 0, None]}), ids=list("abc"))
    sdk.send_labels(["c"], pl.DataFrame({"spam": [True]}))
    assert stored(sdk, "label") == [{"hate": True}, {"hate": False}, {"spam": True}]


def test_a_blank_row_of_a_one_hot_matrix_has_no_label(sdk):
    sdk.send([[0.8, 0.1, 0.1]] * 2, np.array([[0, 1, 0], [np.nan] * 3]), classes=CLASSES, ids=list("ab"))
    assert (sdk.info().task, stored(sdk, "label", "ab")) == ("multiclass", ["spam", None])


@pytest.mark.parametrize("column", [list, np.array, pd.Series, lambda values: pl.Series(values, strict=False)])
def test_a_missing_verdict_retracts_no_label(sdk, column):
    sdk.send([0.9] * 3, 1, ids=list("abc"), reported=column([1.0, 0.0, np.nan]))
    assert sdk.send_labels(list("abc"), judge=column([1.0, np.nan, 0.0])).rejected == 1
    assert [stored(sdk, field) for field in ("label", "judge")] == [[1, 1, 1], [1, None, 0]]
    assert stored(sdk, "reported") == [True, False, False]


def test_each_row_of_a_logged_batch_keeps_its_meaning(sdk):
    sdk.send([0.9] * 6, 1, ids=list("abcdef"))
    sdk.log_label("a", judge=np.False_)
    sdk.log_label("b", None)
    sdk.log_label("c", 0, judge=1)
    sdk.log_label("d", None, judge=0.0)
    sdk.log_label("e", judge=None)  # as when the judge gave no answer
    sdk.log_label("f", judge=pd.NA)
    assert sdk.flush() and (sdk.stats.sent, sdk.stats.rejected) == (4, 2)
    eventually(lambda: not sdk.info().backlog)
    assert stored(sdk, "label", "abcdef") == [1, None, 0, 1, 1, 1]
    assert stored(sdk, "judge", "abcdef") == [0, None, 1, 0, None, None]


def test_a_logged_dict_is_copied(sdk):
    answers = {"hate": True}
    sdk.log(id="a", scores={"hate": 0.9, "spam": 0.1}, label=answers, judge=answers)
    answers["hate"] = False
    sdk.flush()
    eventually(lambda: not sdk.info().backlog)
    assert stored(sdk, "label", "a") == stored(sdk, "judge", "a") == [{"hate": True}]


@pytest.fixture
def judged(sdk):
    sdk.configure(labels={"unlabelled": "sampled"})
    scores = np.random.default_rng(0).random(400)
    sdk.send(scores, ids=range(400), judge=scores > 0.4, segments={"half": np.arange(400) % 2})
    return sdk


def test_a_draw_whose_reply_is_lost_is_retried_and_gets_the_same_reviews(judged, monkeypatch):
    request, lost = judged._transport.request, []

    def lose_the_first_reply(*arguments):
        response = request(*arguments)
        if not lost:
            lost.append(response.json())
            raise Unavailable("no answer")
        return response

    monkeypatch.setattr(judged._transport, "request", lose_the_first_reply)
    drawn = judged.draw_reviews(10, start=datetime.now(UTC) - timedelta(hours=1), segments={"half": "1"})
    assert [one.id for one in drawn.reviews] == [one["id"] for one in lost[0]["reviews"]]
    assert [int(one.id) % 2 for one in drawn.reviews] == [1] * 10
    assert [len(judged.open_reviews(segments={"half": half}).reviews) for half in "01"] == [0, 10]


def test_the_async_client_draws_reviews_and_measures_the_judge(judged):
    async def review():
        async with AsyncClient() as client:
            drawn, again = [await client.draw_reviews(20, key="monday", segments={"half": "0"}) for _ in range(2)]
            assert drawn.reviews == again.reviews
            await client.send_labels(drawn.to_pandas().id, 1)
            assert not (await client.open_reviews()).reviews
            return [(await client.label_health(segments={"half": half})).judge for half in "01"]

    assert [one.flagged.labels + one.unflagged.labels for one in asyncio.run(review())] == [20, 0]
