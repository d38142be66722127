"""Compare skactive's built-in preprocessing of data frames and texts with scikit-learn's."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

from skactive import IWALSigmaClassifier, SentenceEncoder

from . import peers
from .datasets import DATASET_GROUPS, load_dataframe
from .protocol import (
    BATCH_SIZE,
    TEST_FRACTION,
    add_mean_row,
    average_over_seeds,
    compute_error_percent,
    label_to_checkpoints,
    print_table,
)

DATAFRAME_BUDGETS = (50, 100, 200, 400)  # Labels.
TEXT_BUDGET = 200  # Labels, including the default audit.
SVM_BUDGETS = (200, 400)  # Labels.
MAX_TEST_ROWS = 2000
MIN_NUMERIC_FRACTION = 0.9  # A column is numeric if more of its values than this are numbers.
MAX_CATEGORIES = 30  # One-hot features per column.


def split_dataframe(frame, seed):
    """Return ``X_pool, y_pool, X_test, y_test`` for a data frame with a ``label`` column."""
    pool, test = train_test_split(frame, test_size=TEST_FRACTION, random_state=seed)
    test = test[:MAX_TEST_ROWS]
    return (
        pool.drop(columns="label"),
        pool["label"].to_numpy(),
        test.drop(columns="label"),
        test["label"],
    )


def preprocess_dataframe(frame):
    """Impute numbers, one-hot encode categories, and drop ids and free text."""
    frame = frame.copy()
    for name, column in frame.items():
        numbers = pd.to_numeric(column, errors="coerce")
        is_numeric = numbers.count() > MIN_NUMERIC_FRACTION * column.count()
        frame[name] = numbers if is_numeric else column.astype(str)

    features = frame.drop(columns="label")
    numeric_columns = [
        name for name in features.select_dtypes("number") if not name.lower().endswith("id")
    ]
    categorical_columns = [
        name
        for name in features.select_dtypes(exclude="number")
        if features[name].nunique() < len(features) / 2
    ]
    encoder = OneHotEncoder(
        max_categories=MAX_CATEGORIES, handle_unknown="infrequent_if_exist", sparse_output=False
    )
    transformer = make_column_transformer(
        (SimpleImputer(strategy="median"), numeric_columns), (encoder, categorical_columns)
    )
    return pd.DataFrame(transformer.fit_transform(features)).assign(label=frame["label"].to_numpy())


def compute_dataframe_error(frame, seed):
    """Return skactive's test error (%), averaged over ``DATAFRAME_BUDGETS``."""
    X_pool, y_pool, X_test, y_test = split_dataframe(frame, seed)
    clf = IWALSigmaClassifier(DATAFRAME_BUDGETS[-1], audit=0, random_state=seed)
    steps = label_to_checkpoints(clf, X_pool, y_pool, DATAFRAME_BUDGETS)
    return np.mean([compute_error_percent(model, X_test, y_test) for model in steps])


def compute_text_error(frame, encoder, seed):
    """Return skactive's test error (%) on the ``text`` column."""
    X_pool, y_pool, X_test, y_test = split_dataframe(frame, seed)
    clf = IWALSigmaClassifier(
        TEXT_BUDGET, encoder=encoder, batch_size=BATCH_SIZE, random_state=seed
    )
    clf.fit(X_pool["text"], y_pool)
    return compute_error_percent(clf, X_test["text"], y_test)


def compute_svm_errors(frame, seed):
    """Return the test error (%) of TF-IDF and a linear SVM at each of ``SVM_BUDGETS``."""
    X_pool, y_pool, X_test, y_test = split_dataframe(frame, seed)
    vectorizer = TfidfVectorizer().fit(X_pool["text"])
    X_pool = vectorizer.transform(X_pool["text"])
    X_test = vectorizer.transform(X_test["text"])
    svm = LinearSVC(random_state=seed)
    steps = peers.run_margin_sampling(svm, X_pool, y_pool, seed, SVM_BUDGETS)
    return [compute_error_percent(model, X_test, y_test) for model, _ in steps]


def run_dataframe_benchmark(group_names, paths, seed_count):
    """Print test errors for the CSV files in ``paths``, or else for the data set groups."""
    frames = {}
    for path in paths:
        frame = pd.read_csv(path, converters={"label": str.strip})
        frames[path.name] = frame[frame["label"] != ""]
    if not frames:
        for group_name in group_names:
            for name, spec in DATASET_GROUPS[group_name].items():
                frames[name] = load_dataframe(spec)

    rows = []
    for name, frame in frames.items():
        error = average_over_seeds(compute_dataframe_error, seed_count, frame)
        manual_error = average_over_seeds(
            compute_dataframe_error, seed_count, preprocess_dataframe(frame)
        )
        rows.append([name, error, manual_error])
    header = ["data", "built-in", "manual"]
    print_table("Mean test error (%) at 50 to 400 labels", header, add_mean_row(rows))


def run_text_benchmark(paths, seed_count, use_embeddings):
    """Print test errors on the texts of each CSV file in ``paths``."""
    encoders = {f"skactive, {TEXT_BUDGET}": None}
    if use_embeddings:
        encoders["with embeddings"] = SentenceEncoder()

    rows = []
    for path in paths:
        frame = pd.read_csv(path, keep_default_na=False)[["text", "label"]]
        errors = [
            average_over_seeds(compute_text_error, seed_count, frame, encoder)
            for encoder in encoders.values()
        ]
        svm_errors = average_over_seeds(compute_svm_errors, seed_count, frame)
        rows.append([path.name, *errors, *svm_errors])
    header = ["data", *encoders, *(f"SVM, {budget}" for budget in SVM_BUDGETS)]
    print_table("Test error (%) on text input", header, add_mean_row(rows))
