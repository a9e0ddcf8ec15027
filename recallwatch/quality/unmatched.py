"""Finds labels that match no prediction, because their ids are spelled otherwise or have been forgotten."""

import math
import string
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

from recallwatch.core.errors import quoted
from recallwatch.core.times import DAY
from recallwatch.core.wording import duration_text
from recallwatch.quality.feeds import Feeds
from recallwatch.quality.figures import ESTIMATED
from recallwatch.quality.problems import Defect
from recallwatch.store.feed_log import TAIL_SHARE, FeedLog, Loss

_FEWEST_UNMATCHED = 8  # fewer labels may miss by chance
_MOSTLY = 0.9
_FEWEST_PAST_HORIZON = 3
_EDGE = 0.5  # labels that come after this share of the horizon show how many more are likely to come after it
_FIRST_LOSSES_BY = 1.3  # horizons from the first event, by when labels that are too late would have begun to show
_SHARE_KNOWN_BY = 3  # and by when their share can be measured


def unmatched(feeds: Feeds) -> Iterator[Defect]:
    """Judge the labels that found no prediction. Ids are spread evenly, so one partition stands for all."""
    logs, ids = feeds.activity.feeds, feeds.activity.ids
    log = max(logs, key=lambda log: sum(one.rows for one in feeds.losses([log], "unmatched", "unmatched at start")))
    losses = feeds.losses([log], "unmatched", "unmatched at start")
    if log.early_labels > (1 - _MOSTLY) * log.joined[0]:  # they often come first, so give their predictions time
        patience = max(min(feeds.events.deadline - feeds.events.last, 7 * DAY), DAY)
        losses = [one for one in losses if feeds.now - one.first > patience]
    unlabelled = ids.waiting + ids.expired
    if not losses or not unlabelled or ids.orphaned + ids.orphans_expired > unlabelled / _MOSTLY <= ids.joined:
        return  # There are no predictions for them to belong to. Only some predictions are sent.
    differ = bool(log.sample_id and losses[-1].detail) and _shape(log.sample_id) != _shape(losses[-1].detail)
    # Each period runs from some loss to the latest.
    periods = list(accumulate(reversed(losses), lambda later, earlier: earlier.plus(later)))
    if failed := [one for one in periods if _matches_nothing(one, log.joined[0], len(logs))]:
        worst, share = failed[-1], 1.0
    else:
        usual = log.joined[1] * DAY / max(feeds.now - log.began, DAY)  # a day's positives; less shows no rate
        count = sum(differ or one.kind == "unmatched" for one in losses)
        shares = [
            one.positives / max(one.positives + max(one.joined_after[1] - one.joined_before[1], usual), 1)
            for one in periods[:count]
        ]
        if not any(shares):
            return
        worst, share = periods[shares.index(max(shares))], max(shares)
    is_late = ids.expired > 0 and not differ and share < 1
    recent = feeds.recent([worst])
    # In a new model they may be for predictions from before its first event, which no one needs to be woken for.
    is_sure = differ or worst.kind == "unmatched"
    yield Defect(
        "labels_unmatched",
        *_unmatched_texts(feeds, worst, log, share, is_late),
        worst.first,
        -math.inf if is_late or not log.joined[0] else worst.start,
        math.inf if recent else worst.last,
        share=feeds.weighed(share),
        metrics=ESTIMATED,
        is_current=bool(recent),
        pages_after=feeds.pages_after(recent) if is_sure else None,
    )


def _unmatched_texts(feeds: Feeds, loss: Loss, log: FeedLog, share: float, is_late: bool) -> tuple[str, str]:
    if share < 1:
        text = f"About {100 * share:.2g}% of the positive labels match no prediction."
    elif log.joined[0] > loss.joined_before[0]:
        text = "Hardly any label matches a prediction."
    else:
        text = "No label matches a prediction."
    if is_late:
        return f"{text} They may have come after their ids were forgotten.", _horizon_fix(feeds)
    if log.sample_id and loss.detail:
        text += f" A label has the id {quoted(loss.detail)}, and a prediction the id {quoted(log.sample_id)}."
    return (
        text,
        "Spell the ids of labels and predictions alike, and send labels only for predictions that are sent.",
    )


def _horizon_fix(feeds: Feeds) -> str:
    held = f"Ids are held for {duration_text(feeds.id_lifetime)}."
    if feeds.id_lifetime < feeds.model.id_lifetime:
        return f"{held} Give the store more memory, or raise RECALLWATCH_MAX_IDS."
    return f"{held} Lengthen the label horizon{'' if feeds.model.has_auto_horizon else ', or set it to auto'}."


def past_horizon(feeds: Feeds) -> Iterator[Defect]:
    """Find a horizon that is too short, before enough labels have missed it to tell their share."""
    positives, lifetime, logs = feeds.delays[0], feeds.id_lifetime, feeds.activity.feeds
    if positives.longest < _EDGE * lifetime:
        return
    text, began = "Labels take longer than ids are held.", min(log.began or math.inf for log in logs)
    found = Defect("labels_unmatched", text, _horizon_fix(feeds), metrics=ESTIMATED)
    losses, age = feeds.losses(logs, "unmatched"), (feeds.now - began) / lifetime
    has_lost = sum(one.positives for one in losses) >= _FEWEST_PAST_HORIZON and feeds.activity.ids.expired > 0
    # As the first ids expire, labels that run right up to the horizon are the only sign.
    will_lose = _MOSTLY < age < _FIRST_LOSSES_BY and positives.longest > _MOSTLY * lifetime
    if will_lose or (has_lost and age < _SHARE_KNOWN_BY):
        # Only the oldest predictions have had the time for such slow labels.
        share = min(positives.share_beyond(_EDGE * lifetime) / (1 - (1 + _EDGE) / 2 / max(age, 1)), 1)
        yield replace(found, share=feeds.weighed(share), pages_after=feeds.pages_after(losses) if has_lost else None)
    # Imported labels join whatever their delay, so only the windows that still wait for such labels are wrong.
    elif (feeds.activity.labels_arrived or 0) > feeds.model.problems_accepted_at and positives.covering(
        TAIL_SHARE
    ) > lifetime:
        yield replace(found, start=feeds.now - positives.longest, share=feeds.weighed(positives.share_beyond(lifetime)))


def _matches_nothing(period: Loss, joined_now: int, partitions: int) -> bool:
    joined = joined_now - period.joined_before[0]
    return period.rows * partitions >= _FEWEST_UNMATCHED and period.rows >= _MOSTLY * (period.rows + joined)


def _shape(id_text: str) -> set[str]:
    """Return the kinds of character in an id, digits aside.

    >>> _shape("tx-1") == _shape("tx-20"), _shape("tx-1") == _shape("TX1")
    (True, False)
    """
    return {"a" if one.islower() else "A" if one.isupper() else one for one in id_text if one not in string.digits}
