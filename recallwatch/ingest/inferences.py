"""Convert a model server's reply to events: KServe's V1 or V2 (Open Inference), bare or in a CloudEvent."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from recallwatch.core.errors import Invalid, Malformed, TooLarge, quoted
from recallwatch.core.names import check_name
from recallwatch.core.times import parse_timestamp
from recallwatch.inputs.labels import USUAL_LABELS, BinaryLabels
from recallwatch.inputs.meaning import add_up_to_one
from recallwatch.inputs.score_lists import class_scores, positive_class
from recallwatch.schema.catalog import Model
from recallwatch.schema.model import Task

MOST_ROWS = 100_000  # in one reply, since each row is converted in Python
_SCORE_OUTPUTS = ("predict_proba", "probabilities")  # MLServer's name, and ONNX's
_FLOATS: dict[str, type[np.floating[Any]]] = {"FP16": np.float16, "FP32": np.float32, "FP64": np.float64}
# Triton's classification extension writes VALUE:INDEX or VALUE:INDEX:LABEL. Two whole numbers alone, such as 16:9, are
# left to be a class's name.
_TOP_CLASS = re.compile(r"(-?(?:\d+\.\d+|nan|inf)|-?\d+(?=:\d+:)):(\d{1,9})(?::(.*))?", re.ASCII | re.DOTALL)
_SHAPES = 'send V1, as {"predictions": [...]}, or V2, as {"outputs": [{"name", "shape", "datatype", "data"}]}'


def is_request(attributes: Mapping[str, Any]) -> bool:
    """Return whether a CloudEvent holds the model's request rather than its reply."""
    return str(attributes.get("type")).endswith(".inference.request")


def events_of(
    body: bytes,
    attributes: Mapping[str, Any],
    model: Model | None,
    output: str | None,
    version: str | None,
    batched: bool | None = None,
) -> list[dict[str, Any]]:
    """Return the events in a model server's reply.

    `attributes` are those of a CloudEvent that came in headers. `batched` says whether the first dimension of a V2
    output counts events; without it, an output that allows both readings is refused.

    >>> events_of(b'{"predictions": [[0.3, 0.699999988079071], [1, 0]]}', {"id": "a"}, None, None, None)
    [{'scores': {'0': 0.3, '1': 0.7}, 'id': 'a:0'}, {'scores': {'0': 1, '1': 0}, 'id': 'a:1'}]
    """
    reply = _parse(body)
    if "specversion" in reply:
        attributes, reply = reply, _object(reply.get("data"))
        if is_request(attributes):
            return []
    if isinstance(reply.get("predictions"), list):
        _check_size(len(reply["predictions"]))
        rows = [_narrowed(row, np.float32, only_exact=True) for row in reply["predictions"]]
    elif isinstance(reply.get("outputs"), list):
        rows = _rows_of(_chosen(reply["outputs"], output), model, batched)
    else:
        raise Invalid(f"the body is not a model server's reply; {_SHAPES}")

    rows = [row[0] if isinstance(row, list) and len(row) == 1 and not isinstance(row[0], str) else row for row in rows]
    scored = float in map(type, rows) and not (model and model.has_classes)
    labels = model.labels if model else USUAL_LABELS
    events = [_event(row, scored, model, labels) for row in rows]
    shared: dict[str, Any] = {}
    if (version := version or reply.get("model_version")) not in (None, ""):
        shared["version"] = _name(version, "model_version")
    if attributes.get("time"):
        shared["timestamp"] = parse_timestamp(attributes["time"], "Ce-Time")
    # KServe's logger makes up the CloudEvent's id unless the caller sent one, and the caller never learns it.
    given = attributes.get("id") if reply.get("id") in (None, "") else reply["id"]
    own_id = None if given in (None, "") else _name(given, "id")
    for place, event in enumerate(events):
        event |= shared
        if own_id:
            event["id"] = own_id if len(events) == 1 else f"{own_id}:{place}"
    return events


def named_scores(value: Any, model: Model | None) -> dict[str, Any] | None:
    """Return the scores by class. A bare list is in the order of the model's `classes`, if it declares any."""
    scores = class_scores(value)
    if scores and model and (classes := model.settings.classes) and type(value) is list and type(value[0]) is not dict:
        return dict(zip(classes, scores.values(), strict=True)) if len(classes) == len(scores) else None
    return scores


def _event(row: Any, scored: bool, model: Model | None, labels: BinaryLabels) -> dict[str, Any]:
    if not isinstance(row, list | dict):
        return {"score" if scored else "prediction": row}
    if isinstance(row, list) and all(isinstance(item, str) for item in row):
        several = model is not None and model.task == "multilabel"
        return {"prediction": row[0] if len(row) == 1 and not several else row}
    scores = named_scores(row, model)
    if model and (model.has_classes or model.settings.classes):
        if (
            scores is None
            and isinstance(row, list)
            and (classes := model.settings.classes)
            and len(row) != len(classes)
        ):
            raise Invalid(f"a row has {len(row)} scores, and the model has {len(classes)} `classes`", "scores")
        return {"scores": scores or row}
    if scores is None:
        return {"score": row}  # validation rejects this row alone
    if list(scores) == ["0", "1"] and not positive_class(scores, labels):
        # With labels such as 1 and 2, scikit-learn's columns are in their sorted order.
        numbered = sorted(name for name in labels.spellings if type(name) is int)
        if len(numbered) != 2:
            return {"score": scores["1"]}
        return {"scores": dict(zip(map(str, numbered), scores.values(), strict=True))}
    return {"scores": scores}


def task_of(events: list[dict[str, Any]], model: Model | None) -> Task | None:
    """Return "binary" if a new model's reply scores a positive and a negative class, whatever the two add up to."""
    scores = events[0].get("scores") if events and not (_takes_classes(model) or _is_binary(model)) else None
    return "binary" if scores and positive_class(scores, USUAL_LABELS) else None


def _takes_classes(model: Model | None) -> bool:
    return model is not None and (model.has_classes or bool(model.settings.classes))


def _is_binary(model: Model | None) -> bool:
    return model is not None and (model.task == "binary" or (model.task is None and model.settings.names_labels))


def _parse(body: bytes) -> dict[str, Any]:
    try:
        reply = json.loads(body, parse_int=lambda digits: int(digits) if len(digits) < 40 else float(digits))
    except (ValueError, RecursionError):
        raise Malformed(f"the body is not JSON; {_SHAPES}. Binary tensors and gRPC are not read") from None
    return _object(reply)


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _name(value: Any, field: str) -> str:
    try:
        return check_name(value)
    except Invalid as error:
        raise Invalid(f"`{field}` {error.detail}", field) from None


def _check_size(rows: int) -> None:
    if rows > MOST_ROWS:
        raise TooLarge(f"the reply has over {MOST_ROWS} rows; send so many to the events route")


def _chosen(outputs: list[Any], wanted: str | None) -> dict[str, Any]:
    if not outputs or not all(isinstance(output, dict) for output in outputs):
        raise Invalid(f"`outputs` must list objects; {_SHAPES}", "outputs")
    if wanted:
        choices = [[output for output in outputs if output.get("name") == wanted]]
    else:
        named = [output for output in outputs if output.get("name") in _SCORE_OUTPUTS]
        choices = [outputs, named, [output for output in outputs if str(output.get("datatype")) in _FLOATS]]
    for choice in choices:
        if len(choice) == 1:
            return choice[0]
    names = ", ".join(quoted(output.get("name")) for output in outputs[:10])
    raise Invalid(f"say which output has the scores, with ?output=NAME; the reply has {names}", "output")


def _rows_of(output: dict[str, Any], model: Model | None, batched: bool | None) -> list[Any]:
    """Split a V2 output tensor into one row for each event."""
    shape, data = output.get("shape"), output.get("data")
    if not isinstance(shape, list) or not all(type(size) is int for size in shape) or not isinstance(data, list):
        raise Invalid("an output needs `shape`, a list of sizes, and `data`, a list of values", "outputs")
    if batched is None:
        batched = len(shape) != 1 or _is_batch(data, str(output.get("datatype")), model)
    shape = shape if batched else [1, *shape]
    if len(shape) > 8 or sum(size != 1 for size in shape[1:]) > 1:
        raise Invalid(f"an output of shape {quoted(shape)} is not one row of scores for each event", "outputs")
    for _ in shape[1:]:  # the protocol allows nested data as well as flat
        data = [value for item in data for value in (item if isinstance(item, list) else [item])]
    width = math.prod(shape[1:])
    if width < 1 or math.prod(shape) != len(data):
        raise Invalid(f"an output of shape {quoted(shape)} cannot have {len(data)} values", "outputs")
    _check_size(len(data) // width)
    if kind := _FLOATS.get(str(output.get("datatype"))):
        data = [_narrowed(float(value) if type(value) is int else value, kind) for value in data]
    rows = [data[start : start + width] for start in range(0, len(data), width)]
    return [_top_class_scores(row, model) for row in rows] if _are_top_classes(data) else rows


def _is_batch(data: list[Any], datatype: str, model: Model | None) -> bool:
    """Decide whether a tensor of one dimension has a value for each event, or the class scores of one event.

    KServe and MLServer send the first. Triton sends the second for a model that does not batch.
    """
    if _are_top_classes(data):  # with a batch, these have two dimensions
        return False
    if len(data) < 2 or datatype not in _FLOATS:
        return True
    if _takes_classes(model) and any(type(value) is float and value % 1 for value in data):  # not class numbers
        return False
    if _is_binary(model) and len(data) > 2:
        return True
    raise Invalid(
        f"an output of shape [{len(data)}] could be {len(data)} events, or one event's scores for {len(data)} classes; "
        "add ?batched=true for the first, or ?batched=false for the second",
        "batched",
    )


def _are_top_classes(data: list[Any]) -> bool:
    return bool(data) and all(isinstance(value, str) and _TOP_CLASS.fullmatch(value) for value in data)


def _top_class_scores(row: list[str], model: Model | None) -> dict[str, list[Any]] | list[float]:
    """Read one event's top classes from Triton's classification extension, as scores in the order of their indices.

    >>> _top_class_scores(["0.930000:1:fraud", "0.070000:0:ok"], None)
    {'classes': ['ok', 'fraud'], 'scores': [0.07, 0.93]}
    """
    parts = sorted(
        (int(found[2]), float(found[1]), found[3] or "") for found in map(_TOP_CLASS.fullmatch, row) if found
    )
    declared = dict(enumerate(model.settings.classes or ())) if model else {}
    names = [label or declared.get(index, str(index)) for index, _, label in parts]
    scores = [score for _, score, _ in parts]
    if not _takes_classes(model):
        is_pair = [index for index, _, _ in parts] == [0, 1]
        if is_pair and _is_binary(model) and not positive_class(names, model.labels if model else USUAL_LABELS):
            return scores
        if len(row) == 1 or (is_pair and not _is_binary(model) and not add_up_to_one(list(np.array(scores)[:, None]))):
            raise Invalid(
                f"Triton's top classes, such as {quoted(row[0])}, do not show how many classes there are; "
                "ask for the output without `classification`, or set the model's task to multiclass if it is",
                "outputs",
            )
    return {"classes": names, "scores": scores}


def _narrowed(value: Any, kind: type[np.floating[Any]], only_exact: bool = False, depth: int = 3) -> Any:
    """Round floats to their shortest form in `kind`, since a float32 0.7 is written as 0.699999988079071.

    V1 names no type, so with `only_exact` a number is rounded only if `kind` holds it exactly.
    """
    if type(value) is float and abs(value) <= float(np.finfo(kind).max):
        narrow = kind(value)
        return value if only_exact and float(narrow) != value else float(str(narrow))
    if depth and isinstance(value, list):
        return [_narrowed(item, kind, only_exact, depth - 1) for item in value]
    if depth and isinstance(value, dict):
        return {key: _narrowed(item, kind, only_exact, depth - 1) for key, item in value.items()}
    return value
