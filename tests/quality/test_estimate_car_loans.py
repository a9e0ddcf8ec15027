"""The estimate from scores alone on NannyML's car-loan file, where its CBPE is off by 0.0077 in recall."""

import numpy as np
import pandas as pd
import pytest

from testbed.before_labels import Stream
from tests.support.public_data import public_file

CBPE = [0.0077, 0.0113, 0.0024]  # recall, precision and AP, by NannyML 0.13.1; see the `before_labels` benchmark


@pytest.fixture(scope="module")
def loans():
    table = pd.read_csv(public_file("nannyml_car_loan.csv.gz"))
    time = (pd.to_datetime(table.timestamp) - pd.Timestamp(0)).dt.total_seconds()
    return Stream(table.score.to_numpy(), table.label.to_numpy(), time.to_numpy())


def test_with_no_labels_after_the_reference_it_is_as_good_as_cbpe(loans):
    errors, _ = loans.errors(50_000, 5000, follows=False)
    assert np.abs(errors).mean(axis=0) == pytest.approx(CBPE, abs=0.0005)


def test_with_labels_one_chunk_behind_it_follows_the_drift(loans):
    errors, held = loans.errors(50_000, 5000, follows=True)
    assert np.abs(errors[:, 0]).mean() < 0.8 * CBPE[0]
    assert held.mean(axis=0).min() >= 0.9
