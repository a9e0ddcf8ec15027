"""Numbers a model's versions. The newest always have places, and the oldest are folded into `__other__`.

Folding rewrites no count. A folded version keeps its number until a new one needs it, and a number passes on only at
a UTC midnight after its owner's last event. So the time of a bucket tells whose events it holds.
"""

import heapq
from dataclasses import replace
from typing import Any

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.names import ALL_VERSIONS, OTHER
from recallwatch.core.times import DAY, EARLIEST
from recallwatch.counts import keys
from recallwatch.counts.windows import floor_to
from recallwatch.ingest.columns import Columns, Rejections, blank_as_missing, chosen_values
from recallwatch.ingest.values import texts
from recallwatch.schema.catalog import NO_VERSION, OTHER_VERSION, Handover, Model

_NO_NUMBER = (
    f"all {keys.VERSION.size - 2} version numbers belong to versions with events on the same day or later, so some "
    f"versions count as one, {OTHER}, in which an id counts once; check that `version` names a version of the model, "
    "and send history oldest first"
)


def check_versions(columns: Columns, rejections: Rejections) -> list[Any]:
    names = texts(blank_as_missing(columns.values("version")), "version", rejections)
    if ALL_VERSIONS in names:
        rows = [row for row, name in enumerate(names) if name == ALL_VERSIONS]
        rejections.add(rows, "version", "'*' means all versions in a query; use another name")
    return names


def number_versions(
    model: Model, names: list[Any], times: Floats, good: Bools, limit: int, warnings: list[str]
) -> tuple[Model, Ints]:
    """Return the model with the versions of the good rows, at most `limit` of them listed, and each row's number."""
    names, times = chosen_values(names, good), times[good]
    codes = {name: code for code, name in enumerate(dict.fromkeys(names))}
    code = np.fromiter(map(codes.__getitem__, names), np.int64, len(names))
    first, last = np.full(len(codes), np.inf), np.full(len(codes), -np.inf)
    np.maximum.at(last, code, times)
    days = {
        name: floor_to(time, DAY) for name, time in zip(codes, last.tolist(), strict=True) if name and name != OTHER
    }
    if later := {name: day for name, day in days.items() if day > model.version_days.get(name, EARLIEST - DAY)}:
        np.minimum.at(first, code, times)
        model = _with_versions(model, later, {name: float(first[codes[name]]) for name in later}, limit)

    by_code = [model.version_numbers.get(name, OTHER_VERSION) if name else NO_VERSION for name in codes]
    numbers = np.array(by_code, np.int64)[code]
    if model.handovers:
        numbers[times < model.owned_since[numbers]] = OTHER_VERSION
    if (numbers == OTHER_VERSION).any():
        warnings += [] if OTHER in codes else [_NO_NUMBER]
        if OTHER not in model.version_numbers:
            model = replace(model, version_numbers=model.version_numbers | {OTHER: OTHER_VERSION})
    every = np.full(good.size, NO_VERSION)
    every[good] = numbers
    return model, every


def _with_versions(model: Model, days: dict[str, int], first_times: dict[str, float], limit: int) -> Model:
    """Record these versions' latest days, number those that are new, and choose which are listed."""
    before = model
    model = replace(model, version_days=model.version_days | {n: days[n] for n in days if n in model.version_numbers})
    if new := [name for name in days if name not in model.version_numbers]:
        model, numbers = _numbered(model, {name: days[name] for name in new})
        new = [name for name in new if name in numbers]
        model = replace(
            model,
            version_numbers=model.version_numbers | {name: numbers[name] for name in new},
            version_days=model.version_days | {name: days[name] for name in new},
            versions_since=model.versions_since | {name: first_times[name] for name in new},
        )
    primary, latest = model.settings.primary_version, model.version_days
    oldest_first = sorted(latest, key=lambda name: (name == primary, latest[name]))  # in a tie, by arrival
    model = replace(model, folded_versions=oldest_first[:-limit])
    return before if model == before else model


def _numbered(model: Model, days: dict[str, int]) -> tuple[Model, dict[str, int]]:
    """Find numbers for new versions, by their latest days. Return them, and the model without the former owners."""
    primary, size = model.settings.primary_version, keys.VERSION.size
    taken = {NO_VERSION, OTHER_VERSION, *model.version_numbers.values(), *model.retiring}
    # Free numbers go in rotation, so a deleted version's is the last to be used again.
    free = [number for step in range(size) if (number := (model.last_version_number - step) % size) not in taken]
    owners = [(day, model.version_numbers[name], name) for name, day in model.version_days.items() if name != primary]
    heapq.heapify(owners)
    numbers: dict[str, int] = {}
    handovers, epochs, last_number, formers = list(model.handovers), model.epochs, model.last_version_number, set()
    for name in sorted(days, key=lambda name: (days[name], name != primary)):
        if free:
            number = last_number = free.pop()
        elif owners and owners[0][0] < days[name]:
            day, number, former = heapq.heappop(owners)
            formers.add(former)
            numbers.pop(former, None)
            # Events are counted under their version's threshold, so a late label must still find the former owner's.
            handover = Handover(number, day + DAY, len(epochs), former if model.history.names(former) else None)
            if not model.history.versions.keys().isdisjoint((name, former)):
                epochs = [*epochs, replace(epochs[-1], since=handover.time, version_thresholds={}, is_backdated=False)]
            _add(handovers, handover)
        else:
            continue
        numbers[name] = number
        if name != primary:
            heapq.heappush(owners, (days[name], number, name))
    changed = replace(model.forgetting(formers), handovers=handovers, epochs=epochs, last_version_number=last_number)
    return changed, numbers


def _add(handovers: list[Handover], new: Handover) -> None:
    """Add a handover. Successive owners that the history does not name need only one record between them."""
    if new.former is None:
        latest = next((one for one in reversed(handovers) if one.number == new.number), None)
        if latest and latest.former is None:
            handovers.remove(latest)
    handovers.append(new)
