import pytest
from pydantic import ValidationError

from recallwatch.alerts.states import Judgement, Limits, Timing, advance, judge_limits
from recallwatch.quality.figures import Figure
from recallwatch.schema.alert_state import AlertState
from recallwatch.schema.rules import Rule

VERDICTS = {"B": "breached", "c": "clear", "u": "undecided", "i": "insufficient_data", "s": "stale"}


@pytest.mark.parametrize(
    ("timing", "verdicts", "states"),
    [
        (Timing(), "icBBcs", "ioffos"),
        (Timing(for_=120), "BBcBBBB", "ppoppff"),
        (Timing(for_=120), "BBiBB", "ppipp"),
        (Timing(keep_firing_for=120), "BccBccc", "ffffffo"),
        (Timing(keep_firing_for=120), "Bccsccc", "ffffffo"),
        (Timing(), "Bisuc", "ffffo"),
    ],
)
def test_states_follow_the_verdicts_minute_by_minute(timing, verdicts, states):
    memory, seen = AlertState(), ""
    for minute, verdict in enumerate(verdicts):
        memory = advance(memory, Judgement(VERDICTS[verdict]), timing, 60 * minute)
        seen += memory.state[0]
    assert seen == states


@pytest.mark.parametrize(
    ("measured", "verdict"),
    [
        (Figure(0.49, size=10), "breached"),
        (Figure(0.5, size=10), "clear"),
        (Figure(0.91, size=10), "breached"),
        (Figure(0.1, size=9), "insufficient_data"),
        (Figure(None, size=10), "insufficient_data"),
        (Figure(0.4, (0.3, 0.6), size=10), "undecided"),
        (Figure(0.4, (0.3, 0.45), size=10), "breached"),
    ],
)
def test_a_limit_is_passed_only_when_every_plausible_value_passes_it(measured, verdict):
    assert judge_limits(Limits(below=0.5, above=0.9, min_rows=10), measured).verdict == verdict


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ({}, "no condition"),
        ({"below": 80}, "always below"),
        ({"below": 0}, "never below"),
        ({"above": 1}, "never above"),
        ({"below": 0.9, "above": 0.1}, "always fire"),
        ({"below": 0.5, "drop": 0.1}, "two rules"),
        ({"below": 0.5, "window": "0s"}, "empty"),
        ({"below": 0.5, "for": "soon"}, "not a duration"),
        ({"below": 0.5, "baseline": 0.8}, "only to `drop`"),
        ({"below": float("nan")}, "finite"),
        ({"drop": 0.5, "baseline": 0.4}, "cannot fall"),
        ({"drop": 0.1, "baseline": "last week"}, "not a baseline"),
        ({"drop": 0.1, "baseline": {"start": "2026-02-01", "end": "2026-01-01"}}, "empty"),
        ({"drop": 0.1, "window": "1h"}, "its own window"),
        ({"drop": 0.1, "metric": "roc_auc"}, "recall and precision"),
        ({"drop": 0.1, "false_alarms_per_year": 0}, "greater than"),
        ({"drop": 0.1, "segment": "BR"}, "country:BR"),
        ({"drop": 0.1, "segment": "country:BR", "for_each": "country"}, "keep one"),
        ({"metric": "label_silence", "below": 60}, "use `above`"),
        ({"drop": 0.1, "dorp": 1}, "dorp"),
    ],
)
def test_an_impossible_rule_is_refused_with_the_reason(rule, reason):
    with pytest.raises(ValidationError, match=reason) as caught:
        Rule.model_validate({"metric": "recall", **rule})
    assert caught.value.error_count() == 1
