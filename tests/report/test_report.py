import re
import time

import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score

from tests.support.clock import shared_server  # noqa: F401

pytestmark = pytest.mark.usefixtures("fixed_clock")

DAY = 86_400


def text_of(path):
    return " ".join(re.sub(r"<style>.*?</style>|<[^>]*>", " ", path.read_text(), flags=re.DOTALL).split())


def test_the_report_holds_the_week_against_the_one_before(sdk, cli, model_name, tmp_path):
    random = np.random.default_rng(4)
    ages = np.repeat([*range(1, 7), *range(8, 14)], 400)
    labels, country = random.random(ages.size) < 0.5, random.choice(["BR", "US"], ages.size)
    flagged = np.where(labels, np.where((ages < 7) & (country == "BR"), 0.3, 0.9), 0.1) > random.random(ages.size)
    sdk.send(np.where(flagged, 0.8, 0.2), labels, timestamps=time.time() - ages * DAY, segments={"country": country})
    sdk.note("Rolled out the new checkout.", time=time.time() - 6 * DAY)
    sdk.note("An older note.", time=time.time() - 9 * DAY)

    assert cli("report", model_name, "--output", tmp_path / "week.html").status == 0
    text = text_of(tmp_path / "week.html")
    now, before = (recall_score(labels[side], flagged[side]) for side in (ages < 7, ages > 7))
    assert re.search(rf"Recall is {now:.3f} \(.*?\), against {before:.3f} in the period before", text)
    assert f"Precision {precision_score(labels[ages < 7], flagged[ages < 7]):.3f}" in text
    assert f"Recall fell from {before:.3f} to {now:.3f} around" in text
    assert "Recall fell most for country BR" in text
    assert "Rolled out the new checkout." in text
    assert "An older note." not in text


def test_a_period_without_events_or_a_bad_path_says_so_and_writes_nothing(sdk, cli, model_name, tmp_path):
    sdk.send(predictions=[1, 0], labels=[0, 0], timestamps=["2020-03-01"] * 2)
    empty = cli("report", model_name, "--output", tmp_path / "old.html")
    assert (empty.status, "1 Mar 2020" in empty.err, (tmp_path / "old.html").exists()) == (1, True, False)
    assert "cannot write" in cli("report", model_name, "--window", "all", "--output", tmp_path).err

    assert cli("report", model_name, "--window", "all", "--output", tmp_path / "old.html").status == 0
    assert "Recall is unknown: no event is labelled positive" in text_of(tmp_path / "old.html")


def test_a_report_by_amount_says_so(sdk, cli, model_name, tmp_path):
    sdk.send([0.9, 0.1] * 50, [1] * 100, amounts=[10, 30] * 50)
    assert cli("report", model_name, "--weigh", "amount", "--output", tmp_path / "money.html").status == 0
    text = text_of(tmp_path / "money.html")
    assert "The figures are by amount" in text and "Recall by amount is 0.250" in text


@pytest.mark.parametrize(
    ("days", "bad_days", "sentence"),
    [
        (14, range(7), "Recall by amount fell from 0.900 to 0.250 around"),
        (9, range(7), "Recall by amount fell to 0.250, from 0.900 in the period before"),
        (7, [3], "Recall by amount was 0.250 over"),
    ],
)
def test_each_kind_of_fall_by_amount_says_so(sdk, cli, model_name, tmp_path, days, bad_days, sentence):
    ages = np.repeat([age for age in range(1, days) if age != 7], 400)
    is_hit = np.arange(ages.size) % 10 > 0
    amounts = np.where(~is_hit & np.isin(ages, bad_days), 27, 1)
    times, segments = time.time() - ages * DAY, {"country": ["BR"] * ages.size}
    sdk.send(0.1 + 0.8 * is_hit, [1] * ages.size, timestamps=times, amounts=amounts, segments=segments)
    assert cli("report", model_name, "--weigh", "amount", "--output", tmp_path / "money.html").status == 0
    text = text_of(tmp_path / "money.html")
    assert sentence in text and not re.search(r"[Rr]ecall (fell|was|or precision was)", text)
