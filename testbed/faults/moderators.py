"""A moderation team that works through the faults: it sends judged posts, draws reviews, and answers most of them."""

import threading
import time

import httpx
import msgspec
import numpy as np

from recallwatch.counts import keys, measures, strata
from recallwatch.counts.annotations import CHANCE
from recallwatch.counts.cohorts import UNLABELLED
from recallwatch.query import results
from recallwatch.query.selection import Period, Selection
from recallwatch.query.view import Reader
from recallwatch.reviews.frame import Frame
from testbed.moderation import posts

MODEL, SETTINGS = "moderated", {"partitions": 2, "labels": {"unlabelled": "sampled"}}
_POSTS, _DRAWN, _ANSWERED = 60, 5, 4  # in each round
_PAUSE = 0.5  # seconds between rounds


class Moderators:
    """Works in rounds on a thread of its own, and retries each request as the producers do."""

    def __init__(self, producers, seed):
        self._producers, self._rng = producers, np.random.default_rng(seed)
        self.truth = self.flagged = self.verdict = np.zeros(0, bool)
        self.handed, self.answered, self.reported = [], set(), set()
        self._stop, self._failure = threading.Event(), None
        self._thread = threading.Thread(target=self._work, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, failure, *_):
        self._stop.set()
        if failure is None:
            self._thread.join()
        if self._failure:
            raise self._failure

    def _work(self):
        try:
            with httpx.Client(timeout=30, verify=False, trust_env=False) as http:
                while not self._stop.wait(_PAUSE if self.truth.size else 0):
                    self._round(http)
        except Exception as error:
            self._failure = error

    def _round(self, http):
        first, found = self.truth.size, posts(self._rng, _POSTS, 0.2, "good")
        ids, half = first + np.arange(_POSTS), _POSTS // 2
        self.truth, self.flagged, self.verdict = (
            np.append(getattr(self, name), getattr(found, name)) for name in ("truth", "flagged", "verdict")
        )

        def send(route, name, body):
            return self._producers.send(http, f"{MODEL}/{route}", msgspec.json.encode(body), f"{name}-{first}", first)

        # Half of the verdicts come inside their events, and the others apart.
        verdicts = found.verdict.tolist()
        send(
            "events",
            "posts",
            {"id": ids.tolist(), "score": found.score.tolist(), "judge": verdicts[:half] + [None] * half},
        )
        send("labels", "verdicts", {"id": ids[half:].tolist(), "judge": verdicts[half:]})
        drawn = [int(one["id"]) for one in send("reviews", "draw", {"count": _DRAWN}).json()["reviews"]]
        self.handed += drawn
        self.answered.update(answered := drawn[:_ANSWERED])
        reported = sorted(set(ids[found.truth != found.flagged][:2].tolist()) - set(drawn))
        self.reported.update(reported)
        rows = [{"id": at, "label": bool(self.truth[at]), "reported": at in reported} for at in answered + reported]
        if rows:
            send("labels", "answers", rows)

    def differences(self, get, store):
        """Where the service departs from what the team did. `get(route, **parameters)` returns a reply's JSON."""
        view, every = Reader(store).view(store.models.get(MODEL), time.time()), np.arange(self.truth.size)
        frame = Frame.of(view, Selection(), map(str, every.tolist()))
        chance = np.zeros(every.size)
        chance[list(map(int, frame.names))] = np.nan_to_num(frame.annotated(CHANCE)[:, 0])
        labelled = np.isin(every, [*self.answered, *self.reported])
        outcome = np.where(labelled, self.truth, UNLABELLED)
        origin = np.select([chance > 0, np.isin(every, [*self.reported])], [strata.DRAWN, strata.REPORTED], strata.OWN)

        table = results.counts(view, Selection(), *Period(None).resolve(view)).strata
        is_expanded = strata.ORIGIN.of(table.keys) >= strata.EXPANDED
        cells = (strata.ORIGIN.of(table.keys) * 3 + strata.VERDICT.of(table.keys)) * 4 + keys.KIND.of(table.keys)
        stored = np.bincount(cells, table.values[:, measures.ROWS] * ~is_expanded, 48)[:48].astype(int)
        expanded = round(measures.weights(table.values[is_expanded]).sum(), 3)

        still_open = sorted(int(one["id"]) for one in get("reviews")["reviews"])
        pairs = {
            "reviews handed out twice": (len(self.handed) - len(set(self.handed)), 0),
            "reviews without a chance": (int((chance[self.handed] == 0).sum()), 0),
            "open reviews": (still_open, sorted(set(self.handed) - self.answered - self.reported)),
            "events by origin, verdict and outcome": (
                stored.tolist(),
                np.bincount((origin * 3 + 1 + self.verdict) * 4 + outcome, minlength=48).tolist(),
            ),
            "the events that the reviews stand for": (expanded, round((1 / chance[chance > 0]).sum(), 3)),
            "labelled misses": (get("metrics")["counts"]["fn"], int((labelled & self.truth & ~self.flagged).sum())),
        }
        return [
            f"{MODEL}, {what}: {ours}, but should be {true}" for what, (ours, true) in pairs.items() if ours != true
        ]
