"""Tests of the values that users read from the query log."""

import pandas as pd
import polars as pl
from helpers import make_gaussian_classes

from skactive import IWALSigmaClassifier


def test_query_log_exposes_purposes_as_plain_strings():
    X, y = make_gaussian_classes()
    clf = IWALSigmaClassifier(20, hypotheses="linear", batch_size=10, random_state=0)
    clf.tell(X, range(100), y[:100])
    rows = clf.ask(X, 20)
    log = clf.tell(X, rows, y[rows]).query_log_

    columns = [
        [record.purpose for record in log],
        log["purpose"].tolist(),
        pd.DataFrame(log)["purpose"].tolist(),
        pl.DataFrame(list(log))["purpose"].to_list(),
    ]

    for purposes in columns:
        assert set(purposes) == {"learn", "audit", "reserve"}
        assert {type(purpose) for purpose in purposes} == {str}
    assert "QueryPurpose" not in repr(log)
