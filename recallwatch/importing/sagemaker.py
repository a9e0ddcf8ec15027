"""Convert SageMaker's data capture and ground truth to flat records."""

import base64
import csv
import io
import math
from typing import Any, Literal

from recallwatch.core.errors import Invalid, quoted
from recallwatch.importing.options import Question, answer
from recallwatch.inputs.json_text import Broken, json_value
from recallwatch.inputs.score_lists import literal

# What several numbers on an output's only line stand for: a request's rows, or one row's classes.
ValuesAre = Literal["rows", "classes"]

_ROWS = ("predictions", "instances", "inputs")
_SUM_TOLERANCE = 1e-5  # float32 rounding; any looser, and two rows' scores would often pass for one row's


def is_record(record: dict[str, Any]) -> bool:
    return "eventMetadata" in record and ("captureData" in record or "groundTruthData" in record)


def rows_of(record: dict[str, Any], values_are: ValuesAre | None = None) -> list[Any]:
    """Return a record for each row of the request, with the ids ID:0, ID:1 and so on if there are several.

    A damaged record gives one string, which says why. Raise Invalid if the output has more than one reading.
    """
    try:
        about, capture = record["eventMetadata"], record.get("captureData")
        id = about.get("inferenceId") or about["eventId"]
        if capture:
            fields = [_output(row) | {"timestamp": about["inferenceTime"]} for row in _outputs(capture, values_are)]
        else:
            fields = [{"label": row} for row in _rows(record["groundTruthData"])]
    except Invalid:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, csv.Error) as error:
        return [f"SageMaker's record lacks a part, or it cannot be decoded: {error}"]
    return [row | {"id": f"{id}:{at}" if len(fields) > 1 else id} for at, row in enumerate(fields)]


def _outputs(capture: dict[str, Any], values_are: ValuesAre | None) -> list[Any]:
    """Return the output for each row of the request. Some containers, such as XGBoost's, put them all on one line."""
    rows = _rows(capture["endpointOutput"])
    if len(rows) != 1 or not isinstance(line := rows[0], list) or len(line) < 2 or list in map(type, line):
        return rows
    if values_are:
        return line if values_are == "rows" else rows
    inputs = _rows(capture["endpointInput"]) if capture.get("endpointInput") else []
    if len(line) == sum(not isinstance(row, int | float) for row in inputs):  # bare numbers are one row's features
        return line
    are_probabilities = {*map(type, line)} == {float} and min(line) >= 0 and abs(sum(line) - 1) <= _SUM_TOLERANCE
    is_nested = _text(capture["endpointOutput"]).count("[") > 1  # as in [[1.5, -2.0]], which is plainly one row
    if are_probabilities or is_nested or _class_and_probability(line) or dict in map(type, line):
        return rows
    raise Question(
        f"SageMaker's output {quoted(line)} has {len(line)} values on one line",
        answer("they are the predictions for as many rows", ("--output-values", "rows")),
        answer("they are one row's scores for as many classes", ("--output-values", "classes")),
    )


def _text(payload: dict[str, str]) -> str:
    text = payload["data"]
    return base64.b64decode(text).decode(errors="replace") if payload.get("encoding") == "BASE64" else text


def _rows(payload: dict[str, str]) -> list[Any]:
    """Parse a payload of JSON, JSON Lines or CSV. A CSV row of one field is that field, and any other is a list."""
    text = _text(payload).strip()
    if isinstance(whole := literal(text), dict):
        return next((whole[key] for key in _ROWS if isinstance(whole.get(key), list)), [whole])
    if isinstance(whole, list):
        return whole if whole and all(isinstance(row, list) for row in whole) else [whole]
    if text.startswith(("[", "{")):
        return [literal(line) for line in text.splitlines() if line.strip()]
    lines = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True)
    return [_value(line[0]) if len(line) == 1 else list(map(_value, line)) for line in lines if line]


def _value(field: str) -> Any:
    """Return the number or list that a CSV field spells, or else its text."""
    return literal(field.strip()) if isinstance(value := json_value(field), Broken) else value


def _output(row: Any) -> dict[str, Any]:
    """Turn one row's output into columns."""
    if isinstance(row, dict):  # a label here is the predicted one
        return {"predicted_label" if key == "label" else key: value for key, value in row.items()}
    if isinstance(row, list) and list in map(type, row):
        return _selected_outputs(row)
    if isinstance(row, list) and list(map(type, row)) == [float, float] and row[0] in (0, 1):
        # In 1.0,0.93 the first value is a class that was a float, unless the two add up to 1.
        row = [int(row[0]), row[1]] if 0 <= row[1] <= 1 and abs(sum(row) - 1) > _SUM_TOLERANCE else row
    return _class_and_probability(row) or {"prediction": row}


def _class_and_probability(row: Any) -> dict[str, Any] | None:
    """Read Autopilot's `predicted_label` and `probability`, in either order. Return None for any other row."""
    if not isinstance(row, list) or len(row) != 2:
        return None
    for name, score in (row, row[::-1]):
        if isinstance(name, str | int) and type(score) is float and 0 <= score <= 1:
            return {"predicted_label": name, "score": score}
    return None


def _selected_outputs(row: list[Any]) -> dict[str, Any]:
    """Read a row of Autopilot's or XGBoost's that includes `probabilities` or `labels`.

    The endpoint's owner chooses the fields and their order, so each is known by its type.

    >>> _selected_outputs(["fraud", 0.93, [0.07, 0.93], ["ok", "fraud"]])
    {'scores': {'ok': 0.07, 'fraud': 0.93}}
    """
    lists = [field for field in row if isinstance(field, list)]
    values = [field for field in row if not isinstance(field, list)]
    scores = [one for one in lists if {*map(type, one)} == {float} and math.isclose(sum(one), 1, abs_tol=0.01)]
    names = [one for one in lists if one not in scores]
    predicted = [value for value in values if not isinstance(value, float)]
    if len(scores) == len(names) == 1 and len(scores[0]) == len(names[0]):
        return {"scores": dict(zip(map(str, names[0]), scores[0], strict=True))}
    if len(scores) == 1 and not names:
        # Without `labels`, the classes are their positions, unless the predicted one shows that they have other names.
        if not predicted or (type(predicted[0]) is int and predicted == [scores[0].index(max(scores[0]))]):
            return {"prediction": scores[0]}
    elif not scores and len(names) == 1 and values and float not in map(type, names[0]):
        return _output(values[0] if len(values) == 1 else values)
    raise Invalid(
        f"SageMaker's output {quoted(row)} does not say which class each probability belongs to. "
        "Have the endpoint return predicted_label, probabilities and labels, with SAGEMAKER_INFERENCE_OUTPUT"
    )
