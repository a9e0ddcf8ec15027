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
ORDINARY = "the events since the fall are, taken together, within this model's ordinary variation"


def follow(causes: Causes, scans: Scans, now: float, since: float, ongoing: tuple[Incident, ...]) -> Judgement:
    """Judge a firing alert, which last paged at `since`. `ongoing` has its incidents, oldest first."""
    if new := _another(causes, scans, now, since, ongoing):
        return new
    ends = []
    for incident in reversed(ongoing):
        if (over := _over_since(causes, scans, now, incident)) is not None:
            ends.append(over)
        elif not _was_ordinary(causes, scans, now, incident, since):
            return causes.judgement("breached", scans, now, incident)
    if not ends:
        clear = causes.judgement("clear", scans, now, ongoing[-1])
        return replace(clear, reason=ORDINARY, start=now, was_ordinary=True)
    # Misses that have stopped being reported look like a recovery, until the outage shows.
    lacking = 1 - causes.whole.trials[: causes.whole.seen(now)].since(over := max(ends)).arrived
    confirm = _CONFIRM * (now - over) * float(lacking.mean()) if lacking.size else 0
    return replace(causes.judgement("clear", scans, now, replace(ongoing[-1], start=over)), confirm=confirm)


def _was_ordinary(causes: Causes, scans: Scans, now: float, incident: Incident, paged: float) -> bool:
    if incident.cause == "mix":
        return False
    detector = causes.slice_detector(incident) or causes.whole
    own = detector.scans(now, scans.skipped)
    return own is not None and incidents.was_ordinary(detector, own, now, incident.start, paged)


def _over_since(causes: Causes, scans: Scans, now: float, incident: Incident) -> float | None:
    """Return when an incident ended, or None if it goes on."""
    whole, row = causes.whole, scans.rows[now]
    if incident.cause == "mix":
        mix = causes.mix(scans)
        return float(whole.trials.start[mix.first[row, 1]]) if mix.ended[row] else None
    detector = causes.slice_detector(incident)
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
    # What has fallen must fall further, and the rest is held to its baseline. The slices that have fallen are left out
    # of all others, since the whole moves with their share of the traffic.
    is_general, collapses = any(one.slice is None for one in ongoing), causes.collapses
    for suspect in dict.fromkeys([(), *known, *(collapses.suspects(scans, now) if collapses else ())]):
        detector = causes.whole
        if collapses and (suspect or known):
            detector = collapses.detector(suspect, without=() if suspect in known else known)
        if (own := detector.scans(now, scans.skipped)) is None:
            continue
        if is_general or suspect in known:
            breach = incidents.deeper(detector, own, now, incident.start, since)
        else:
            breach = incidents.breach(detector, own, now, -math.inf)
        if breach and breach.start >= since:
            if not suspect and (culprit := causes.culprit(scans, now, breach.start)) not in known:
                return causes.breached(breach, scans, now, culprit, whole=True)
            return causes.breached(breach, scans, now, suspect or None, whole=not suspect)
    return None
