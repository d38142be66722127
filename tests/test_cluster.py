"""Tests of an Oracle on a local Dask cluster whose workers are separate processes."""

import os
import signal
import threading

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from helpers import RecordingLabeler, make_gaussian_classes
from sklearn.model_selection import GridSearchCV

from skactive import IWALSigmaClassifier, Oracle, SearchAborted, label_pool


def isolate_worker():
    """Simulate a worker on another machine, which can reach no store and no local socket."""
    import sqlite3
    from multiprocessing.managers import BaseManager

    def raise_unreachable(*args, **kwargs):
        raise OSError("not on this machine")

    sqlite3.connect = raise_unreachable
    BaseManager.connect = raise_unreachable


@pytest.fixture(scope="module")
def dask_client(tmp_path_factory):
    with Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=tmp_path_factory.mktemp("dask"),
    ) as client:
        client.run(isolate_worker)
        yield client


def run_search_on_cluster(X, oracle):
    classifier = IWALSigmaClassifier(30, hypotheses="linear")
    with joblib.parallel_config(backend="dask"):
        return GridSearchCV(classifier, {"C0": [1.0, 8.0]}, cv=3, n_jobs=2).fit(X, oracle)


def test_isolated_workers_query_each_item_once(dask_client, store):
    X, y = make_gaussian_classes(600)
    recorder = RecordingLabeler(y)
    unpicklable_lock = threading.Lock()
    labeler_pids = set()

    def labeler(rows, ids):
        with unpicklable_lock:
            labeler_pids.add(os.getpid())
            return recorder(rows, ids)

    oracle = Oracle(labeler, X, store=store)

    search = run_search_on_cluster(X, oracle)

    search_query_count = len(recorder.queried_ids)
    assert search.best_score_ > 0.9
    assert labeler_pids == {os.getpid()}
    assert recorder.count_duplicate_queries() == 0
    assert oracle.n_bought == search_query_count > 30

    unfitted = IWALSigmaClassifier(300, hypotheses="linear")
    classifier = dask_client.submit(unfitted.fit, X[:400], oracle[:400]).result()

    assert recorder.count_duplicate_queries() == 0
    assert len(recorder.queried_ids) - search_query_count < classifier.n_queries_


def test_labeler_failure_aborts_search_and_keeps_labels(dask_client, store):
    X, y = make_gaussian_classes(600)
    labeler = RecordingLabeler(y, fail_after=10)
    oracle = Oracle(labeler, X, store=store)

    with pytest.raises(SearchAborted, match="service is down"):
        run_search_on_cluster(X, oracle)

    assert oracle.n_bought == len(labeler.queried_ids) == 10


def test_label_pool_survives_killed_worker(dask_client, store, tmp_path):
    X, y = make_gaussian_classes(60_000, std=0.7)
    dd.from_pandas(pd.DataFrame(X, columns=list("abcd")), 6).to_parquet(tmp_path / "pool")
    pool = dd.read_parquet(tmp_path / "pool")
    recorder = RecordingLabeler(y)
    pids_to_kill = list(dask_client.run(os.getpid).values())[:1]

    def labeler(rows, ids):
        if len(recorder.queried_ids) > 30 and pids_to_kill:
            os.kill(pids_to_kill.pop(), signal.SIGKILL)
        return recorder(rows, ids)

    oracle = Oracle(labeler, pool, store=store)
    classifier = IWALSigmaClassifier(hypotheses="linear")

    result = label_pool(pool, oracle, 0.02, estimator=classifier, batch_size=20)

    assert result.certified
    assert not pids_to_kill
    assert recorder.count_duplicate_queries() == 0
    assert result.n_queries < 2000
    assert np.mean(result.labels.compute() != y) <= 0.02
    assert np.mean(result.estimator.predict(pool).compute() != y) <= 0.02
