"""scikit-learn's answers, and the shortest way from arrays to our own."""

import warnings

import numpy as np
from sklearn import metrics

from recallwatch.core.times import DAY, EARLIEST
from recallwatch.counts import deltas, keys
from recallwatch.counts.batch import Batch
from recallwatch.counts.grid import Cuts
from recallwatch.counts.histogram import Histogram
from recallwatch.counts.table import Table, merged
from recallwatch.counts.tally import Binning, marked
from recallwatch.counts.windows import RESOLUTIONS

KEEP_ALL = dict.fromkeys(RESOLUTIONS, EARLIEST)


def scheme(threshold=0.5):
    return Binning("binary", np.array([[threshold]]), Cuts([threshold]))


def table_of(scores, labels, threshold=0.5, **columns):
    columns = {"score": np.asarray(scores, dtype=float), "label": np.asarray(labels), **columns}
    columns.setdefault("time", np.zeros(len(scores)))
    batch = Batch(len(scores), {name: np.asarray(column) for name, column in columns.items() if column is not None})
    buckets = deltas.by_bucket(marked(batch, scheme(threshold)), KEEP_ALL)
    days = [tables[keys.COUNTS] for bucket, tables in buckets.items() if bucket.resolution == DAY]
    return merged([Table(day.keys, day.values.astype(np.int64)) for day in days])


def histogram_of(scores, labels, threshold=0.5, **columns):
    return Histogram.of(table_of(scores, labels, threshold, **columns), scheme(threshold).cuts)


def counts(scores, labels, threshold=0.5, weights=None):
    flagged = (np.asarray(scores) >= threshold).astype(int)
    tn, fp, fn, tp = metrics.confusion_matrix(labels, flagged, labels=[0, 1], sample_weight=weights).ravel().tolist()
    return {"tp": tp, "fp": fp, "fn": fn, "tn": tn, "unlabelled": 0}


def quietly(function, *args, **kwargs):
    """None where scikit-learn gives NaN."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        value = function(*args, **kwargs)
    return None if np.isnan(value) else value
