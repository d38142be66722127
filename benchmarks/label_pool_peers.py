"""Other methods that label a pool with a statistical guarantee."""

import numpy as np
from asreview import ActiveLearningCycle
from asreview.models.models import get_ai_config
from BARGAIN import BARGAIN_A, Oracle, Proxy
from buscarpy import calculate_h0
from pandas import DataFrame
from scipy.special import betaincinv

from . import peers

DELTA = 0.05  # Allowed failure probability; the default of label_pool.
TRAINING_SIZES = (50, 100, 200, 400, 800, 1600)  # Labels spent on margin sampling.
SAMPLE_SIZES = (100, 200, 300, 500, 1000, 2000)  # Rows sampled by PAC labeling.


def run_pac_labeling(is_error, uncertainty, max_error, sample_size, rng):
    """Return a mask of the rows queried by PAC labeling (Candès, Ilyas and Zrnic, 2025).

    The method samples rows with replacement, then queries rows in order of decreasing
    uncertainty until the sampled errors among the rest are few enough. This version uses the
    exact binomial confidence limit, the tightest valid one.
    """
    row_count = len(is_error)
    tie_breakers = rng.random(row_count)
    ranks = np.argsort(np.lexsort((tie_breakers, uncertainty)))
    sampled = rng.integers(row_count, size=sample_size)

    error_counts = np.arange(sample_size)
    upper_limits = betaincinv(error_counts + 1, sample_size - error_counts, 1 - DELTA)
    acceptance_number = np.count_nonzero(upper_limits <= max_error) - 1
    error_ranks = np.sort(ranks[sampled[is_error[sampled]]])
    if acceptance_number < 0:
        first_queried_rank = 0
    elif acceptance_number < len(error_ranks):
        first_queried_rank = error_ranks[acceptance_number]
    else:
        first_queried_rank = row_count

    is_queried = ranks >= first_queried_rank
    is_queried[sampled] = True
    return is_queried


def count_margin_pac_labels(X, y, model_name, max_errors, seed, repeat_count=20):
    """Return the mean label count of margin sampling followed by PAC labeling.

    The result has shape ``(len(max_errors), len(TRAINING_SIZES), len(SAMPLE_SIZES))``.
    """
    rng = np.random.default_rng(seed)
    label_counts = np.zeros((len(max_errors), len(TRAINING_SIZES), len(SAMPLE_SIZES)))
    estimator = peers.make_estimator(model_name, X, seed)
    steps = peers.run_margin_sampling(estimator, X, y, seed, np.minimum(TRAINING_SIZES, len(y)))
    for training_index, (model, training_rows) in enumerate(steps):
        is_error = model.predict(X) != y
        is_error[training_rows] = False
        uncertainty = -peers.compute_margins(model, X)
        trials = np.ndindex(len(max_errors), len(SAMPLE_SIZES), repeat_count)
        for error_index, sample_index, _ in trials:
            is_queried = run_pac_labeling(
                is_error, uncertainty, max_errors[error_index], SAMPLE_SIZES[sample_index], rng
            )
            is_queried[training_rows] = True
            label_counts[error_index, training_index, sample_index] += is_queried.sum()
    return label_counts / repeat_count


def run_bargain(y, draft, confidence, max_error, seed):
    """Return a mask of the rows queried by BARGAIN, with ``draft`` as its proxy model."""

    class DraftProxy(Proxy):
        def proxy_func(self, index):
            return draft[index], confidence[index]

    class TrueLabelOracle(Oracle):
        def oracle_func(self, index, proxy_label):
            return y[index] == proxy_label, y[index]

    proxy = DraftProxy(verbose=False)
    oracle = TrueLabelOracle(verbose=False)
    method = BARGAIN_A(proxy, oracle, 1 - max_error, DELTA, verbose=False, seed=seed)
    _, is_queried = method.process(np.arange(len(y)), return_oracle_usage=True)
    return np.array(is_queried)


def run_asreview(texts, y, recall, seed, batch_size=10):
    """Return a mask of the rows screened by ASReview's default model until buscarpy stops it."""
    cycle = ActiveLearningCycle.from_meta(get_ai_config()["value"])
    features = cycle.transform(DataFrame({"title": "", "abstract": texts}))
    # Screen in random order until both classes have been seen.
    random_order = np.random.default_rng(seed).permutation(len(y))
    initial_count = np.argmax(y[random_order] != y[random_order[0]]) + 1
    screened = random_order[:initial_count]
    while len(screened) < len(y) and calculate_h0(y[screened], len(y), recall) >= DELTA:
        remaining = np.setdiff1d(random_order, screened)
        cycle.fit(features[screened], y[screened])
        ranking = cycle.rank(features[remaining])
        screened = np.append(screened, remaining[ranking[:batch_size]])
    return np.isin(np.arange(len(y)), screened)
