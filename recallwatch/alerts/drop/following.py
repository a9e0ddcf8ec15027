"""While an alert fires: whether its drop is over, and whether another has begun that it would hide."""

import math
from dataclasses import replace

import numpy as np

from recallwatch.alerts.drop import incidents
from recallwatch.alerts.drop.causes import Causes, figures
from recallwatch.alerts.drop.detector import Detector, Scans
from recallwatch.alerts.states import Judgement
from recallwatch.core.times import DAY
from recallwatch.schema.alert_state import Incident

_CONFIRM = 0.3  # of a recovery's length, while none of its labels has come
_MISSING = 10  # events of a slice that must be lacking before its traffic counts as stopped
_FURTHER = 1.3  # a rate that has fallen varies more than the baseline's standard error says


def follow(causes: Causes, scans: Scans, now: float, since: float, ongoing: tuple[Incident, ...]) -> Judgement:
    """Judge a firing alert, which last paged at `since`. `ongoing` has its incidents, oldest first."""
    if new := _another(causes, scans, now, since, ongoing):
        return new
    ends = []
    for incident in reversed(ongoing):
        if (over := _over_since(causes, scans, now, incident)) is None:
            return causes.judgement("breached", scans, now, incident)
        ends.append(over)
    # Misses that have stopped being reported look like a recovery, until the outage shows.
    lacking = 1 - causes.whole.trials[: causes.whole.seen(now)].since(over := max(ends)).arrived
    confirm = _CONFIRM * (now - over) * float(lacking.mean()) if lacking.size else 0
    return replace(causes.judgement("clear", scans, now, replace(ongoing[-1], start=over)), confirm=confirm)


def _over_since(causes: Causes, scans: Scans, now: float, incident: Incident) -> float | None:
    """Return when an incident ended, or None if it goes on."""
    whole, row = causes.whole, scans.rows[now]
    if incident.cause == "mix":
        mix = causes.mix(scans)
        return float(whole.trials.start[mix.first[row, 1]]) if mix.ended[row] else None
    detector = causes.collapses.detector(tuple(incident.slice.items())) if incident.slice and causes.collapses else None
    if detector is None or not detector.seen(now):
        return incidents.recovery(whole, scans, now, incident.start)
    own = detector.scans(now, scans.skipped)
    if own and not incident.whole:
        return incidents.recovery(detector, own, now, incident.start)
    if (over := incidents.recovery(whole, scans, now, incident.start)) is None:
        return None
    value, usual, _ = figures(detector, own, now, over)
    if value is None:
        return over if _has_stopped(detector, whole, over, now) else None
    usual = scans.normal.level if usual is None else usual
    return over if usual - value < detector.rule.least_fall(np.array(usual)) else None


def _has_stopped(part: Detector, whole: Detector, since: float, now: float) -> bool:
    """Return whether a slice without events has been shut off, rather than being quiet as it is every night."""
    if now - part.trials.end[part.seen(now) - 1] > whole.rule.stale_after:
        return True
    own, every = (
        sum(trials.count[trials.touching(since - days * DAY, now - days * DAY)].sum() for days in (1, 2, 3))
        for trials in (part.trials, whole.trials)
    )
    return bool(own * whole.trials[: whole.seen(now)].since(since).count.sum() > _MISSING * every)


def _another(causes: Causes, scans: Scans, now: float, since: float, ongoing: tuple[Incident, ...]) -> Judgement | None:
    """Return the judgement of a second drop that began while the alert was firing, if there is one."""
    incident, known = ongoing[-1], tuple(tuple(one.slice.items()) for one in ongoing if one.slice)
    if incident.cause == "mix":
        judgement = causes.search(scans, now, incident.start)
        found = judgement.finding.incident if judgement.finding else incident
        return judgement if found.cause != "mix" and found.start > incident.start else None
    if incident.slice is None or not causes.collapses:
        return _deeper(causes, scans, now, since, incident)
    rest = causes.collapses.detector((), without=known)
    own = rest.scans(now, scans.skipped)
    if own and (breach := incidents.breach(rest, own, now, -math.inf)) and breach.start >= since:
        culprit = causes.culprit(scans, now, breach.start)
        return causes.breached(breach, scans, now, None if culprit in known else culprit, True)
    for suspect in causes.collapses.suspects(scans, now):
        detector = causes.collapses.detector(suspect, without=known)
        own = detector.scans(now, scans.skipped[:-1])
        if own and (breach := incidents.breach(detector, own, now, -math.inf)) and breach.start >= since:
            return causes.breached(breach, scans, now, suspect, whole=False)
    return None


def _deeper(causes: Causes, scans: Scans, now: float, since: float, incident: Incident) -> Judgement | None:
    """Return the judgement of a collapse on top of a smaller drop, if there is one."""
    whole, row = causes.whole, scans.rows[now]
    found, begun = scans.windows[row], int(np.searchsorted(whole.trials.end, incident.start, side="right"))
    later = scans.breached[row] & (whole.trials.start[found.first] >= since) & (found.first > begun)
    if whole.rule.factor or not later.any():
        return None
    before = scans.normal.sums.windows(np.full(later.sum(), begun), found.first[later], now)
    found, limit = found[later], scans.limit[row][later]
    further = found.fall - before.fall
    score = further / (_FURTHER * np.hypot(found.error, before.error))
    deeper = (score >= limit) & (further >= replace(whole.rule, collapse=True).least_fall(before.baseline))
    if not deeper.any():
        return None
    start = float(whole.trials.start[found.first[deeper][np.argmax(score[deeper])]])
    breach = incidents.breach(whole, scans, now, start)
    return causes.breached(breach, scans, now, causes.culprit(scans, now, breach.start), True) if breach else None
