"""A model as it is stored: its settings, and the numbers that stand for its classes, versions and segments."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from recallwatch.core.arrays import Floats
from recallwatch.core.errors import Conflict, Invalid, quoted
from recallwatch.core.names import OTHER
from recallwatch.core.times import DAY, EARLIEST, MINUTE, parse_duration
from recallwatch.counts import keys
from recallwatch.counts.annotations import MOST_CLASSES
from recallwatch.counts.grid import Cuts
from recallwatch.counts.serving import Serving
from recallwatch.counts.tally import Binning
from recallwatch.counts.windows import floor_to
from recallwatch.inputs.labels import BinaryLabels
from recallwatch.inputs.score_lists import PairScale
from recallwatch.schema.history import ALWAYS, Dated, History, Owners, OwnThreshold, ThresholdTable
from recallwatch.schema.model import AUTO, ModelSettings, Task

NO_VERSION = 0  # the version number of events that name none
OTHER_VERSION = 1  # the version number of `__other__`
NO_SEGMENTS = 0  # the combination number of events without segments
OTHER_SEGMENTS = 1  # the combination number of `__other__`
_AUTO_LIFETIME = 90 * DAY  # most chargebacks have come by then
_START_AGAIN = "delete the model to start again, or use another name"


@dataclass(frozen=True)
class ThresholdPeriod:
    """The thresholds in force for a while. A late label must find its event under the ones that counted it."""

    threshold: float
    thresholds: dict[str, float]
    since: float | None = field(default=None, compare=False)  # when they were set, where that is known
    version_thresholds: dict[str, OwnThreshold | None] = field(default_factory=dict)  # only those that changed
    is_backdated: bool = field(default=False, compare=False)  # whether they hold for all earlier events too

    @property
    def declared(self) -> list[float]:
        own = [one.values() if isinstance(one, dict) else [one] for one in self.version_thresholds.values()]
        return [self.threshold, *self.thresholds.values(), *(one for some in own for one in some if one is not None)]


@dataclass(frozen=True)
class Removal:
    """A period or version whose events were deleted. A field that is None does not restrict the removal."""

    start: int | None
    end: int | None
    version: str | None


@dataclass(frozen=True)
class Handover:
    """A version's number passed to a new version. The number's events from before then count as `__other__`."""

    number: int
    time: int  # the start of a UTC day, after all the former owner's events
    epoch: int  # the first whose thresholds are the new owner's
    former: str | None  # None if the history does not name it


@dataclass(frozen=True)
class LatePlace:
    """A segment value got its place after others had overflowed, so its earlier events may be under `__other__`."""

    since: int
    is_inherited: bool  # whether it took over another value's numbers; `since` is then the start of a UTC day


@dataclass(frozen=True)
class Model:
    name: str
    uid: str  # in its keys, instead of the name: a model made again under one name shares nothing with the last
    created_at: float
    settings: ModelSettings = field(default_factory=ModelSettings)
    revision: int = 0
    settled: int = 0  # rows that were checked against a revision before this one must be checked again
    has_data: bool = False
    # A model that was guessed to be multiclass can turn multilabel until its first label. Up to then the two store the
    # same counts, except for a multiclass model's top classes, which a multilabel one never reads.
    task_is_provisional: bool = False
    # Stored counts refer to places in these lists, so no entry is removed. See `late_places` for those that change.
    epochs: list[ThresholdPeriod] = field(default_factory=lambda: [ThresholdPeriod(0.5, {})])
    seen_classes: list[str] = field(default_factory=list)
    combinations: list[dict[str, str]] = field(default_factory=lambda: [{}, {OTHER: OTHER}])
    removals: list[Removal] = field(default_factory=list)
    version_numbers: dict[str, int] = field(default_factory=dict)
    retiring: dict[int, str] = field(default_factory=dict)  # deleted versions whose removal is not yet queued
    last_version_number: int = OTHER_VERSION
    version_days: dict[str, int] = field(default_factory=dict)  # the start of each one's latest UTC day with events
    folded_versions: list[str] = field(default_factory=list)  # they still have numbers, but are listed as `__other__`
    handovers: list[Handover] = field(default_factory=list)
    segments_day: int = EARLIEST  # the start of the latest UTC day that has an event with segments
    late_places: dict[str, dict[str, LatePlace]] = field(default_factory=dict)  # by segment key and value
    places_inherited: int = 0  # how often a segment value has taken another's place
    # Those that a removal left without events. They do not count towards the limits, but retain their numbers.
    vacant_classes: list[str] = field(default_factory=list)
    vacant_combinations: list[int] = field(default_factory=list)
    segments_overflowed: bool = False  # whether any event is counted under OTHER_SEGMENTS
    label_meanings: dict[str, int] = field(default_factory=dict)  # every label name that data has been stored under
    versions_since: dict[str, float] = field(default_factory=dict)  # in event time, where that is known
    negatives_seen: list[int] = field(default_factory=list)  # which of -1 and 0 its negative labels have come as
    # The scale on which each version sends a binary model's two scores. Events with no version are under "".
    pair_scales: dict[str, PairScale] = field(default_factory=dict)
    # The keys and values of events whose combination found no place. Counts refer to this list, too.
    lone_values: list[tuple[str, str]] = field(default_factory=list)
    lone_values_missing: bool = False  # whether some such events were counted without them
    has_amounts: bool = False
    has_own_decisions: bool = False  # whether any event came with both scores and its served decision
    has_annotations: bool = False  # whether any event has a verdict, a report, a review or a label by class
    history: History = field(default_factory=History)
    problems_accepted_at: float = 0  # what was wrong with the data until then no longer counts as a problem
    # New at each save. A failover can lose a revision, whose number is then given to another document.
    token: str = ""

    @property
    def task(self) -> Task | None:
        return self.settings.task

    @property
    def has_classes(self) -> bool:
        return self.task in ("multiclass", "multilabel")

    @property
    def unlabelled_negative(self) -> bool:
        return self.settings.labels.unlabelled == "negative"

    @property
    def examples(self) -> int:
        """Return the daily quota of examples. The setting is optional only because a PUT may omit it."""
        return self.settings.examples or 0

    @cached_property
    def versions(self) -> list[str]:
        """The versions that are listed, and then `__other__` if it stands for any."""
        unlisted = {*self.folded_versions, OTHER}
        has_others = self.handovers or not unlisted.isdisjoint(self.version_numbers)
        return [name for name in self.version_numbers if name not in unlisted] + [OTHER] * bool(has_others)

    @cached_property
    def version_names(self) -> dict[int, str]:
        return {number: name for name, number in self.version_numbers.items()}

    @cached_property
    def owned_since(self) -> Floats:
        """Return, by version number, the time from which its events are those of its present owner."""
        since = np.full(keys.VERSION.size, ALWAYS)
        for handover in self.handovers:
            since[handover.number] = handover.time
        return since

    def version_at(self, number: int, time: float) -> str | None:
        """Return the version of a stored event."""
        return OTHER if time < self.owned_since[number] else self.version_names.get(number)

    def segments_at(self, combination: int, lone_values: Iterable[int], time: float) -> dict[str, str]:
        """Return the segments of a stored event."""
        pairs = dict(self.lone_values[at] for at in lone_values) or self.combinations[combination]
        return {key: OTHER if time < self.inherited_at(key, value) else value for key, value in pairs.items()}

    def inherited_at(self, key: str, value: str) -> float:
        """Return the time before which the counts under a segment value's numbers are those of other values."""
        place = self.late_places.get(key, {}).get(value)
        return place.since if place and place.is_inherited else ALWAYS

    def _owners(self, point: Callable[[Handover], float], first: float) -> Owners:
        """Return the changes in who owns each version number, at the point that is given for each handover."""
        owners: dict[float, dict[int, str | None]] = defaultdict(dict)
        owner: dict[int, str | None] = dict(self.version_names)
        for handover in reversed(self.handovers):
            owners[point(handover)].setdefault(handover.number, owner.get(handover.number))
            owner[handover.number] = handover.former
        owners[first] = owner | owners[first]
        return dict(owners)

    @cached_property
    def id_lifetime(self) -> int:
        """Return the seconds for which an id is held, unless the horizon is automatic and room runs short."""
        return _AUTO_LIFETIME if self.has_auto_horizon else parse_duration(self.settings.labels.horizon)

    @property
    def has_auto_horizon(self) -> bool:
        return self.settings.labels.horizon == AUTO

    @cached_property
    def retention(self) -> list[float]:
        return self.settings.retention.seconds()

    @cached_property
    def classes(self) -> list[str]:
        """The classes in display order: as declared, or else sorted."""
        return self.settings.classes or self.classes_with_data

    @cached_property
    def classes_with_data(self) -> list[str]:
        return sorted(set(self.seen_classes) - set(self.vacant_classes))

    @cached_property
    def class_numbers(self) -> dict[str, int]:
        """Each class's number. Declared classes without events are numbered last, for reading only."""
        return {name: number for number, name in enumerate(dict.fromkeys([*self.seen_classes, *self.classes]))}

    @cached_property
    def combination_numbers(self) -> dict[frozenset[tuple[str, str]], int]:
        vacant = set(self.vacant_combinations)
        return {
            frozenset(pairs.items()): number for number, pairs in enumerate(self.combinations) if number not in vacant
        }

    @cached_property
    def lone_value_numbers(self) -> dict[tuple[str, str], int]:
        return {pair: number for number, pair in enumerate(self.lone_values)}

    @cached_property
    def segments(self) -> dict[str, list[str]]:
        values: dict[str, dict[str, None]] = {}
        for number in self.combination_numbers.values():
            for key, value in self.combinations[number].items() if number != OTHER_SEGMENTS else ():
                values.setdefault(key, {})[value] = None
        if self.segments_overflowed:
            for key, value in self.lone_values:
                values.setdefault(key, {})[value] = None
            values = {key: seen | {OTHER: None} for key, seen in values.items()}
        return {key: list(seen) for key, seen in values.items()}

    @cached_property
    def labels(self) -> BinaryLabels:
        return self.settings.binary_labels()

    @cached_property
    def scheme(self) -> Binning:
        table, owners = ThresholdTable(self._threshold_classes), self._owners(lambda handover: handover.epoch, 0)
        for number, epoch in enumerate(self.epochs):
            table.add_period((epoch.threshold, epoch.thresholds), epoch.version_thresholds, owners.get(number, {}))
        cuts = Cuts(threshold for epoch in self.epochs for threshold in epoch.declared)
        times = (None if epoch.is_backdated else epoch.since for epoch in self.epochs)
        since = np.array([ALWAYS if time is None else floor_to(time, MINUTE) for time in times], np.float64)
        return Binning(self.task or "binary", table.array(), cuts, table.rows(), since)

    @cached_property
    def serving(self) -> Serving:
        owners, classes = self._owners(lambda handover: handover.time, ALWAYS), self._threshold_classes
        return self.history.serving(self.settings, owners, classes, self.scheme.cuts, self.has_own_decisions)

    @cached_property
    def _threshold_classes(self) -> list[str]:
        """Return the classes by number if any has had a threshold of its own, and else none."""
        by_class = (
            epoch.thresholds or any(isinstance(one, dict) for one in epoch.version_thresholds.values())
            for epoch in self.epochs
        )
        return list(self.class_numbers) if any(by_class) else []

    @property
    def has_decisions_by_row(self) -> bool:
        """Return whether what is read of this model holds each score's served decision."""
        return self.task != "multiclass" and (self.has_own_decisions or not self.serving.has_one_threshold)

    @property
    def has_strata(self) -> bool:
        """Return whether estimates read the strata layer. Where every positive is reported, none stands for another."""
        is_audited = self.task == "multilabel" and self.settings.labels.unlabelled == "sampled"
        fits = len(self.class_numbers) <= MOST_CLASSES
        return (self.has_annotations or is_audited) and fits and not self.unlabelled_negative

    @property
    def layers(self) -> list[int]:
        """List the layers that its buckets may have."""
        unused = () if self.has_annotations or self.task == "multilabel" else keys.STRATA_LAYERS
        return [one for one in keys.LAYERS if one not in unused and (self.has_amounts or one < keys.BY_AMOUNT)]

    @property
    def premises(self) -> tuple[object, ...]:
        """The state that incoming rows are validated against, other than the lists that only grow."""
        vacancies = (self.vacant_classes, self.vacant_combinations, self.segments_overflowed)
        return self.settings, self.retiring, self.removals, vacancies, self.places_inherited

    def primary_at(self, time: float) -> str | None:
        return self.history.primary_at(self.settings, time)

    def threshold_of(self, class_name: str | None = None, version: str | None = None) -> float:
        """Return the threshold that holds now for a class of a version, by default the primary one."""
        settings = self.settings
        own = settings.version_thresholds.get(version or settings.primary_version or "", {})
        return (settings.thresholds | own).get(class_name or "", settings.threshold) if isinstance(own, dict) else own

    def with_task(self, task: Task, provisional: bool = False) -> "Model":
        self.settings.check_task(task)
        return replace(self, settings=self.settings.model_copy(update={"task": task}), task_is_provisional=provisional)

    def configured(
        self,
        settings: ModelSettings,
        max_classes: int,
        now: float,
        named: Collection[str] = (),
        since: float | None = None,
    ) -> "Model":
        """Return this model with new settings. Raise Conflict if they would change what its stored counts mean.

        `named` and `since` say which thresholds, or primary version, the request declares, and when they took effect.
        """
        if max(len(settings.classes or ()), len(settings.thresholds)) > max_classes:
            raise Invalid(f"a model has at most {max_classes} classes; raise RECALLWATCH_MAX_CLASSES", "classes")
        if settings.examples is None:
            settings = settings.model_copy(update={"examples": self.settings.examples})
        is_blank = since is None and not self.has_data and not self.history.has_changes
        dated = ALWAYS if is_blank else since
        history = self.history.changed(
            self.settings, settings, named, dated, floor_to(now, MINUTE), self.version_numbers
        )
        if is_blank:
            epoch = ThresholdPeriod(settings.threshold, settings.thresholds, None, dict(settings.version_thresholds))
            return replace(self, settings=settings, epochs=[epoch], history=history)
        epochs = self._epochs_with(settings, history, now if since is None or since == ALWAYS else since)
        if not self.has_data:  # A history may be declared before it is imported.
            return replace(self, settings=settings, epochs=epochs, history=history)
        kept: dict[str, object] = {"task": settings.task or self.task}
        if "partitions" not in settings.model_fields_set:
            kept["partitions"] = self.settings.partitions
        settings = settings.model_copy(update=kept)
        if self.task_is_provisional and settings.task == "multilabel":
            return self.with_task("multilabel").configured(settings, max_classes, now, named, since)
        for name in ("task", "partitions"):
            if getattr(settings, name) != (fixed := getattr(self.settings, name)):
                raise Conflict(f"`{name}` is fixed at {fixed!r} now that the model has data; {_START_AGAIN}", name)
        settings.check_task(self.scheme.task)  # type: ignore[arg-type]
        if settings.classes and (dropped := set(self.classes_with_data) - set(settings.classes)):
            raise Conflict(
                f"class {quoted(min(dropped))} has data; keep it in `classes`, or delete its events", "classes"
            )
        meanings = self._label_meanings_with(settings)
        return replace(self, settings=settings, epochs=epochs, history=history, label_meanings=meanings)

    def _epochs_with(self, settings: ModelSettings, history: History, since: float) -> list[ThresholdPeriod]:
        old, new = self.settings.version_thresholds, settings.version_thresholds
        own = {name: new.get(name) for name in old | new if old.get(name) != new.get(name)}
        moved = (settings.threshold, settings.thresholds) != (self.epochs[-1].threshold, self.epochs[-1].thresholds)
        if not (own or moved):
            return self.epochs
        changed: list[Dated[Any]] = [*[history.thresholds] * moved, *(history.versions[name] for name in own)]
        is_backdated = not any(dated.since for dated in changed)
        return [*self.epochs, ThresholdPeriod(settings.threshold, settings.thresholds, since, own, is_backdated)]

    def _label_meanings_with(self, settings: ModelSettings) -> dict[str, int]:
        before = self.label_meanings | {str(name): meaning for name, meaning in self.labels.spellings.items()}
        for name, meaning in settings.binary_labels().spellings.items():
            if before.get(str(name), meaning) != meaning:
                was = "negative" if meaning else "positive"
                raise Conflict(f"stored counts took label {name!r} as {was}; {_START_AGAIN}", f"{was}_label")
        for setting in ("positive_label", "negative_label"):
            old, new = getattr(self.settings, setting), getattr(settings, setting)
            if old is not None and new is not None and str(old) != str(new):
                raise Conflict(f"stored counts took {old!r} as the {setting}; {_START_AGAIN}", setting)
        return before if settings.names_labels or self.settings.names_labels else self.label_meanings

    def without_version(self, version: str) -> "Model":
        """Return this model with the version's name freed. Its number stays reserved until `after_removal`."""
        if self.version_numbers.get(version, OTHER_VERSION) == OTHER_VERSION:
            return self
        return replace(self.forgetting({version}), retiring=self.retiring | {self.version_numbers[version]: version})

    def forgetting(self, versions: Collection[str]) -> "Model":
        """Return this model with no record of these versions but their history."""
        fields: dict[str, Any] = {
            field: {name: value for name, value in getattr(self, field).items() if name not in versions}
            for field in ("version_numbers", "version_days", "versions_since", "pair_scales")
        }
        return replace(self, **fields, folded_versions=[name for name in self.folded_versions if name not in versions])

    def after_removal(self, removal: Removal, numbers: list[int]) -> "Model":
        whole = removal.start is None and removal.end is None
        retiring = {number: name for number, name in self.retiring.items() if not (whole and number in numbers)}
        return replace(self, retiring=retiring, removals=[*self.removals, removal])
