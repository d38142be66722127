"""Time skactive on data frames and texts, against a scikit-learn pipeline. Use an idle machine."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skactive import IWALSigmaClassifier

from . import peers
from .protocol import BATCH_SIZE, measure_pickle_size, print_table, time_call
from .synthetic import CATEGORICAL_COLUMNS, NUMERIC_COLUMNS, make_records, make_sentences

ROW_COUNTS = (10_000, 1_000_000)
MAX_PREDICTED_ROWS = 100_000
BUDGET = 200  # Labels.
DATA_GENERATORS = {"records": make_records, "sentences": make_sentences}
# The module passed to ``skactive label --labeler``.
LABELER_SOURCE = """import numpy

LABELS = numpy.load("labels.npy")


def get_labels(rows):
    return [str(LABELS[int(row["id"])]) for row in rows]
"""


def make_preprocessor(X):
    """Return the scikit-learn transformer that the peer applies to ``X``."""
    if not isinstance(X, pd.DataFrame):
        return TfidfVectorizer()
    return make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), NUMERIC_COLUMNS),
        (OneHotEncoder(handle_unknown="ignore"), CATEGORICAL_COLUMNS),
    )


def fit_peer_pipeline(X, y):
    """Preprocess every row, then fit logistic regression by margin sampling."""
    preprocessor = make_preprocessor(X)
    features = preprocessor.fit_transform(X)
    model, _ = next(peers.run_margin_sampling(LogisticRegression(), features, y, 0, [BUDGET]))
    return make_pipeline(preprocessor, model)


def compare_methods(X, y):
    """Yield each method's name, seconds, speedup, prediction rate, error and pickle size."""
    peer_seconds, peer = time_call(fit_peer_pipeline, X, y)
    fits = {"pipeline, margin/lr": (peer_seconds, peer)}
    for hypotheses in ("auto", "linear"):
        clf = IWALSigmaClassifier(
            BUDGET, hypotheses=hypotheses, batch_size=BATCH_SIZE, audit=0, random_state=0
        )
        fits[f"skactive, {hypotheses}"] = time_call(clf.fit, X, y)

    X_sample = X[:MAX_PREDICTED_ROWS]
    for name, (seconds, model) in fits.items():
        predict_seconds, y_pred = time_call(model.predict, X_sample)
        predict_rate = round(len(X_sample) / predict_seconds)
        error = float(np.mean(y_pred != y[:MAX_PREDICTED_ROWS]))
        yield name, seconds, peer_seconds / seconds, predict_rate, error, measure_pickle_size(model)


def time_command(arguments, directory):
    """Return the seconds that ``skactive`` takes as a new process in ``directory``."""
    command = [sys.executable, "-m", "skactive", *arguments.split()]
    seconds, _ = time_call(subprocess.run, command, cwd=directory, check=True, capture_output=True)
    return seconds


def time_subcommands(X, y):
    """Return the seconds of ask, tell, predict, report and label on a CSV file of ``X``."""
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame({"id": range(len(X)), "text": X})
    labels = y.astype(int)
    with TemporaryDirectory() as directory:
        frame.to_csv(Path(directory, "in.csv"), index=False)
        ask_arguments = f"ask in.csv --classes 0 1 --id id -n {BUDGET} -o batch.csv"
        durations = [time_command(ask_arguments, directory)]

        batch_path = Path(directory, "batch.csv")
        batch = pd.read_csv(batch_path)
        batch["label"] = labels[batch["id"]]
        batch.to_csv(batch_path, index=False)
        np.save(Path(directory, "labels.npy"), labels)
        Path(directory, "labeler.py").write_text(LABELER_SOURCE)
        for arguments in (
            "tell in.csv batch.csv",
            "predict in.csv -o out.csv",
            "report in.csv",
            "label in.csv --labeler labeler:get_labels --error 0.15",
        ):
            durations.append(time_command(arguments, directory))
    return durations


def run_benchmark():
    """Print the times of the estimators and of the command-line interface."""
    fit_rows = []
    command_rows = []
    for name, make_data in DATA_GENERATORS.items():
        for row_count in ROW_COUNTS:
            X, y = make_data(row_count)
            fit_rows.extend([name, row_count, *results] for results in compare_methods(X, y))
            command_rows.append([name, row_count, *time_subcommands(X, y)])
    header = ["data", "rows", "method", "seconds", "speedup", "predicted rows/s", "error", "MB"]
    print_table(f"{BUDGET} labels, including preprocessing", header, fit_rows)
    header = ["data", "rows", "ask", "tell", "predict", "report", "label --error"]
    print_table("Seconds per subcommand", header, command_rows)
