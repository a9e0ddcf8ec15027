"""Where one id was counted."""

from typing import Any

import numpy as np

from recallwatch.core.errors import Invalid, NotFound, quoted
from recallwatch.core.names import check_name
from recallwatch.core.times import to_datetime
from recallwatch.counts.annotations import CHANCE, CLASS_LABEL, REPORT, VERDICT, of_kind, rows_with, with_class_labels
from recallwatch.counts.batch import NEVER_LABELLED, NO_AMOUNT, NO_DECISION, NO_LABEL, Batch
from recallwatch.query.view import View
from recallwatch.schema.catalog import Model
from recallwatch.schema.replies import Trace, TracedPrediction
from recallwatch.store.join import pages


def trace(view: View, event_id: str) -> Trace:
    model = view.model
    try:
        id_hash = pages.hash_id(check_name(event_id))
    except Invalid as error:
        raise Invalid(f"an id {error.detail}", "id") from None
    rows = pages.look_up(view.reader.store.partitions(model), id_hash)
    if not rows.size or pages.has_expired(rows, model.id_lifetime, view.now).any():
        raise NotFound(
            f"id {quoted(event_id)} is not remembered: it was never sent, is not counted yet, "
            f"or is past the horizon of {model.settings.labels.horizon}",
            "id",
        )
    predictions = [_prediction(model, row) for row in rows.where(~rows["orphan"]).pieces(1)]
    first = with_class_labels(rows.pieces(1)[0])
    label = _label(model, first)
    label_time = int(of_kind(first, CLASS_LABEL)[1]["time"].max(initial=first["label_time"].item()))
    verdicts, chances = _by_class(model, first, VERDICT), of_kind(first, CHANCE)[1]["value"]
    unlabelled = "waiting" if any(prediction.observable for prediction in predictions) else "unobservable"
    return Trace(
        model=model.name,
        id=event_id,
        status="orphaned" if not predictions else unlabelled if label is None else "labelled",
        predictions=predictions,
        label=label,
        label_timestamp=None if label_time == NEVER_LABELLED else to_datetime(label_time / 1e6),
        judge=(verdicts if model.has_classes else int(verdicts[""])) if verdicts else None,
        reported=bool(rows_with(first, REPORT).item()),
        review_chance=float(chances.max()) if chances.size else None,
        expires_at=to_datetime(first["since"].item() + model.id_lifetime),
    )


def _label(model: Model, row: Batch) -> Any:
    if (label := row["label"].item()) == NO_LABEL:
        return None
    if row["partial"].item():
        return _by_class(model, row, CLASS_LABEL)
    if model.task == "multilabel":
        return [model.seen_classes[number] for number in row["truths"]]
    return model.seen_classes[label] if model.has_classes else label


def _by_class(model: Model, row: Batch, kind: int) -> dict[str, bool]:
    """Return a row's annotations of one kind by their classes' names. A binary model's one class has an empty name."""
    names = model.seen_classes or [""]
    return {names[item["class"]]: bool(item["value"]) for item in of_kind(row, kind)[1]}


def _prediction(model: Model, row: Batch) -> TracedPrediction:
    time, amount = row["time"].item(), row["amount"].item()
    return TracedPrediction(
        version=model.version_at(row["version"].item(), time),
        timestamp=to_datetime(time),
        segments=model.segments_at(row["combination"].item(), row["values"], time),
        weight=row["weight"].item(),
        amount=None if amount == NO_AMOUNT else amount,
        observable=row["observable"].item(),
        **_output(model, row),
    )


def _output(model: Model, row: Batch) -> dict[str, Any]:
    served = row["served"].item()
    if not model.has_classes:
        score = row["score"].item()
        if not np.isfinite(score):
            return {"prediction": int(score > 0)}
        return {"score": score, "prediction": None if served == NO_DECISION else served}
    items = [(model.seen_classes[number], score) for number, score in row["scores"].tolist()]
    scores, chosen = {name: one for name, one in items if one < np.inf}, [name for name, one in items if one == np.inf]
    if scores and served == NO_DECISION:
        return {"scores": scores}
    return {"scores": scores or None, "prediction": chosen if model.task == "multilabel" else chosen[0]}
