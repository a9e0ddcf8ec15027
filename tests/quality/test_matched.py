import time
from itertools import permutations

import numpy as np
import pytest
from sklearn import metrics

from recallwatch.core.times import DAY, HOUR
from testbed import retrained
from tests.support.histories import CLASSES, VERSIONS, History, service  # noqa: F401
from tests.support.oracle import quietly
from tests.support.two_versions import OLD, compare, draw, send

pytestmark = pytest.mark.usefixtures("fixed_clock")

DECIDED = {"recall": metrics.recall_score, "precision": metrics.precision_score, "f1": metrics.f1_score}


@pytest.mark.parametrize(
    ("task", "unlabelled", "seed"),
    [("binary", "ignore", 0), ("binary", "negative", 1), ("multiclass", "ignore", 2), ("multilabel", "negative", 3)],
)
def test_shared_ids_are_exact_in_any_order_through_corrections_and_deletions(service, task, unlabelled, seed):  # noqa: F811
    classes = {} if task == "binary" else {"classes": CLASSES}
    settings = {"labels": {"unlabelled": unlabelled}, "retention": {"minute": "30d"}, "partitions": 1 + seed % 2}
    service.api.configure(task=task, **settings, **classes)
    history, checked = History(service, seed, task), 0
    for _ in range(4):
        history.play(5)
        for new, old in history.random.sample(list(permutations(VERSIONS, 2)), 3):
            name, country = (
                None if task == "binary" else history.random.choice(CLASSES),
                history.random.choice([0, "BR"]),
            )
            query = {"version": new, "baseline_version": old, "class": name, "segment": country and "country:BR"}
            found = service.api.read("compare", window="5d", **{key: one for key, one in query.items() if one})[
                "matched"
            ]
            scored = [
                {
                    id_: history.decision(row, name)
                    for (id_, version), row in history.predictions.items()
                    if version == own and country in (0, row["segments"]["country"])
                    if unlabelled == "negative" or history.labels.get(id_) is not None
                }
                for own in (new, old)
            ]
            shared = sorted(scored[0].keys() & scored[1].keys())
            if not shared:
                assert found is None
                continue
            overlap = [len(shared), *(len(side) - len(shared) for side in scored)]
            assert [found[key] for key in ("ids", "only_candidate", "only_baseline")] == overlap
            truth = [bool(scored[0][id_][1]) for id_ in shared]
            for metric in ("recall", "precision"):
                flags = ([side[id_][0] for id_ in shared] for side in scored)
                ours, theirs = (quietly(DECIDED[metric], truth, one, zero_division=np.nan) for one in flags)
                expected = None if None in (ours, theirs) else pytest.approx(ours - theirs)
                assert found["differences"][metric]["value"] == expected
            checked += 1
    assert checked > 6


@pytest.mark.parametrize("weighted", [False, True])
def test_differences_are_scikit_learns_and_intervals_as_wide_as_a_paired_bootstraps(api, weighted):
    scored = draw(3000, seed=1)
    weights = np.random.default_rng(0).choice([0.5, 1, 4], 3000) if weighted else np.ones(3000)
    send(api, scored, weight=weights)
    reply = compare(api)
    matched, widths = reply["matched"], retrained.bootstrap_widths(scored, 400, 0, weights)
    assert (matched["distorted"], matched["skips_hard_events"], matched["warnings"]) == (False, False, [])
    ranked = {"average_precision": metrics.average_precision_score, "roc_auc": metrics.roc_auc_score}
    for name, score in (DECIDED | ranked).items():
        new, old = (
            score(scored.labels, one >= 0.5 if name in DECIDED else one, sample_weight=weights) for one in scored[1:]
        )
        paired, unpaired = matched["differences"][name], reply["differences"][name]
        assert paired["value"] == pytest.approx(new - old, abs=1e-9 if name in DECIDED else 3e-4)
        assert retrained.exact_gains(scored, weights[None])[name] == pytest.approx(new - old)
        assert np.ptp(paired["interval"]) == pytest.approx(widths[name], rel=0.25)
        assert np.ptp(paired["interval"]) < 0.6 * np.ptp(unpaired["interval"])


def test_the_same_ranking_on_another_scale_is_even_at_matched_flag_rates(api):
    scored = draw(2000, seed=2)
    send(api, scored._replace(candidate=scored.baseline**3))
    assert compare(api)["matched"]["differences"]["recall"]["interval"][1] < -0.1
    matched = compare(api, match="flag_rate")["matched"]
    assert matched["threshold"] == pytest.approx(0.125, abs=0.002)
    for name in retrained.METRICS:
        low, high = matched["differences"][name]["interval"]
        assert -0.03 < low < 0 < high < 0.03


@pytest.mark.parametrize("match", [{}, {"match": "flag_rate"}])
@pytest.mark.parametrize("weigh", [{}, {"weigh": "amount"}])
@pytest.mark.parametrize("has_decisions", [False, True])
def test_flag_rates_count_the_events_that_the_baseline_flagged(api, has_decisions, weigh, match):
    scored, random = draw(4000, seed=20), np.random.default_rng(20)
    labels, amount, old = scored.labels == 1, random.lognormal(3, 1.2, 4000).round(2), scored.baseline.round(3)
    new = np.clip(old + 0.15 * np.log(amount / 20), 0, 1).round(3)
    served = (old >= 0.7) & (random.random(4000) < 0.8) if has_decisions else old >= 0.5
    columns = {"id": list(range(4000)), "label": labels.tolist(), "amount": amount.tolist()}
    decisions = {"prediction": served.tolist()} if has_decisions else {}
    api.feed(columns | decisions | {"score": old.tolist(), "version": "v1"})
    api.feed(columns | {"score": new.tolist(), "version": "v2"})

    reply = compare(api, **weigh, **match)
    like, flagged = reply["like_traffic"], new >= reply["candidate"]["threshold"]
    assert like["threshold"] == reply["matched"]["threshold"] == reply["candidate"]["threshold"]
    gained = flagged.astype(int) - served
    assert like["differences"]["flag_rate"]["value"] == pytest.approx(gained.mean())
    assert not match or abs(gained.mean()) < 0.002
    weights, recall = (amount if weigh else np.ones(4000))[labels], like["differences"]["recall"]
    assert recall["value"] == pytest.approx(np.average(gained[labels], weights=weights))
    error = np.linalg.norm(weights * (gained[labels] - recall["value"])) / weights.sum()
    assert np.ptp(recall["interval"]) == pytest.approx(2 * 1.96 * error, rel=0.2)


def test_a_copy_that_skips_its_hardest_rows_gains_nothing(api):
    scored = draw(4000, seed=3)
    send(api, scored._replace(candidate=scored.baseline), scores=np.abs(scored.baseline - scored.labels) < 0.7)
    reply = compare(api)
    assert reply["differences"]["recall"]["interval"][0] > 0
    assert {one["value"] for one in reply["matched"]["differences"].values()} == {0}
    assert reply["matched"]["skips_hard_events"]
    assert "v2 skips hard events" in reply["note"]
    assert "the unmatched figures mislead" in reply["note"]


def test_skipping_misses_that_the_baseline_does_not_share_is_noticed(api):
    scored = draw(4000, seed=3)
    unrelated = scored.baseline.copy()
    unrelated[scored.labels == 1] = np.roll(unrelated[scored.labels == 1], 1)
    send(api, scored._replace(candidate=unrelated), scores=(scored.labels == 0) | (unrelated > 0.3))
    matched = compare(api)["matched"]
    assert matched["differences"]["recall"]["interval"][0] > 0
    assert matched["skips_hard_events"]


def test_a_shadow_on_a_random_sample_or_from_a_later_start_skips_nothing(api):
    scored = draw(6000, seed=4)
    later = np.arange(6000) >= 3000
    worse_before = np.where(later, scored.baseline, scored.baseline / 2)
    sampled = later & (np.random.default_rng(0).random(6000) < 0.3)
    send(api, scored._replace(baseline=worse_before), scores=sampled, timestamp=OLD + later * 2 * DAY)
    matched = compare(api)["matched"]
    assert (matched["ids"], matched["skips_hard_events"]) == (sampled.sum(), False)


def test_versions_on_different_events_are_not_matched(api):
    api.feed({"id": ["a", "b"], "score": [0.9, 0.1], "label": [1, 1], "version": ["v1", "v2"]})
    reply = compare(api)
    assert reply["matched"] is None
    assert "share no labelled id" in reply["note"]


@pytest.mark.parametrize(
    ("flagged", "others", "weighted", "distorted"),
    [(1, 0.1, False, True), (0.3, 0.3, False, False), (1, 0.1, True, False)],
)
def test_labels_that_follow_one_versions_flags_distort(api, flagged, others, weighted, distorted):
    scored = draw(6000, seed=5)
    chance = np.where(scored.baseline >= 0.5, flagged, others)
    labelled = np.random.default_rng(0).random(6000) < chance
    send(api, scored, labelled=labelled, weight=np.where(labelled & weighted, 1 / chance, 1))
    matched = compare(api)["matched"]
    assert (matched["distorted"], bool(matched["warnings"])) == (distorted, distorted)


def test_labels_that_are_still_to_come_distort(api):
    api.configure(labels={"unlabelled": "negative"})
    scored, now = draw(2000, seed=6), time.time()
    send(api, scored, labelled=np.zeros(2000, bool), timestamp=np.full(2000, now - HOUR))
    caught = np.flatnonzero((scored.labels == 1) & (scored.baseline >= 0.5))
    api.label({"id": caught.tolist(), "label": [1] * caught.size})
    assert compare(api)["matched"]["distorted"]


@pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
def test_classes_are_averaged_as_scikit_learn_does(api, average):
    random = np.random.default_rng(7)
    truth = random.choice(3, 600, p=[0.6, 0.3, 0.1])
    old = random.normal(size=(600, 3)) + 1.5 * np.eye(3)[truth]
    new = old + 0.3 * random.normal(size=(600, 3)) + 0.2 * np.eye(3)[truth]
    for version, scores in (("v1", old), ("v2", new)):
        columns = {"scores": dict(zip(CLASSES, scores.T.tolist(), strict=True)), "version": version}
        api.feed(columns | {"id": list(range(600)), "label": [CLASSES[at] for at in truth]})
    differences = compare(api, average=average)["matched"]["differences"]
    for name, score in DECIDED.items():
        gain = score(truth, new.argmax(1), average=average) - score(truth, old.argmax(1), average=average)
        assert differences[name]["value"] == pytest.approx(gain)
    assert differences["accuracy"]["value"] == pytest.approx(
        np.mean(new.argmax(1) == truth) - np.mean(old.argmax(1) == truth)
    )
    assert differences["roc_auc"]["value"] is None
