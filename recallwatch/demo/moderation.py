"""A spam filter with a judge on every post, reports and appeals from users, and a team that reviews a few posts."""

import numpy as np

from recallwatch.client import Client
from recallwatch.core.arrays import Bools
from recallwatch.core.times import DAY, HOUR
from recallwatch.demo.traffic import RETENTION, arrivals

MODEL = "simulated-moderation"

# A post's id ends with its text, so that a visitor can review it with no other tool.
SPAM = (
    "You have won a free cruise! Send a small fee to claim it",
    "Earn 5,000 a week from your sofa, message me now",
    "Cheap followers, 10,000 for one coin, link in my profile",
    "This one pill melts fat overnight, order today",
    "Double your savings in a day, guaranteed, act fast",
    "Luxury watches at 95% off, only in the next ten minutes",
    "Nice post! Now visit my page for free gift cards",
    "Your parcel is on hold, pay the fee at my link",
)
ORDINARY = (
    "Does anyone have a good recipe for lentil soup?",
    "The library is closed on Monday for repairs",
    "My tomatoes have finally turned red",
    "Found a blue scarf on the number 12 bus",
    "What a finish to the match last night!",
    "Thanks, restarting the router fixed it",
    "Is the path by the river open again?",
    "Our choir is looking for two more tenors",
    "The second book is better than the first",
    "How often should I oil a bicycle chain?",
    "I won the quiz at last, after six tries",
    "Lovely sunset over the harbour today",
)

_PER_SECOND = 0.035  # posts, on average
_SPAM_SHARE = 0.08
_CENTRES = (-2.6, 0.7)  # the mean log odds of an ordinary post's score, and of spam's; recall is then 0.76
_JUDGE_FLAGS = (0.02, 0.9)  # the share that the judge calls spam: of ordinary posts, and of spam
_COMPLAINTS = 0.2  # the share of the model's mistakes that a user reports or appeals
_REVIEWS_A_DAY = 300
_HISTORY_STEP = 7 * DAY  # of past posts that one draw covers, since a draw for each day would slow the start
_REVIEW_EVERY = HOUR


def is_spam(post_id: str) -> bool:
    return post_id.endswith(SPAM)


class Moderation:
    """Simulates posts, and the reviewers who answer what the server draws."""

    def __init__(self, client: Client, random: np.random.Generator) -> None:
        self._client, self._random = client, random
        self._sent = 0
        self._reviewed_until = 0.0

    def send_history(self, start: float, end: float) -> None:
        labels = {"unlabelled": "sampled"}
        self._client.configure(positive_label="spam", negative_label="ordinary", labels=labels, retention=RETENTION)
        self._send_posts(start, end)
        for since in np.arange(start, end, _HISTORY_STEP).tolist():
            self._review(since, min(since + _HISTORY_STEP, end))

    def send(self, start: float, end: float) -> None:
        """Send the posts of this period, and review the latest posts if that is due."""
        self._send_posts(start, end)
        if end >= self._reviewed_until + _REVIEW_EVERY:
            self._review(self._reviewed_until, end)

    def _send_posts(self, start: float, end: float) -> None:
        times = arrivals(self._random, start, end, _PER_SECOND)
        if not times.size:
            return
        spam = self._random.random(times.size) < _SPAM_SHARE
        scores = np.round(1 / (1 + np.exp(-self._random.normal(np.take(_CENTRES, spam)))), 3)
        is_reported = ((scores >= 0.5) != spam) & (self._random.random(times.size) < _COMPLAINTS)
        self._client.send(
            scores,
            [bool(one) if reported else None for one, reported in zip(spam, is_reported, strict=True)],
            ids=self._ids(spam),
            timestamps=times,
            judge=self._random.random(times.size) < np.take(_JUDGE_FLAGS, spam),
            reported=is_reported,
        )

    def _ids(self, spam: Bools) -> list[str]:
        texts = np.where(spam, self._random.choice(SPAM, spam.size), self._random.choice(ORDINARY, spam.size))
        first, self._sent = self._sent + 1, self._sent + spam.size
        return [f"Post {number}: {text}" for number, text in enumerate(texts.tolist(), first)]

    def _review(self, start: float, end: float) -> None:
        count = round(_REVIEWS_A_DAY * (end - start) / DAY)
        reviews, self._reviewed_until = self._client.draw_reviews(count, start=start, end=end).reviews, end
        if ids := [review.id for review in reviews]:
            # Each is dated at its post, as the past reviews would otherwise all seem to have come weeks late.
            times = [review.timestamp for review in reviews]
            self._client.send_labels(ids, [is_spam(one) for one in ids], timestamps=times)
