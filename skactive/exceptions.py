"""Exceptions that are raised while labels are queried or stored."""


class LabelLimitError(RuntimeError):
    """Raised when a query needs more labels than an `Oracle`'s `max_labels` allows.

    The labels that fit within the limit are queried and saved before the exception is raised. To
    continue, create an `Oracle` with the same `store` and a larger `max_labels`.
    """


class StoreError(ValueError):
    """Raised when a file cannot be used as a label store, or does not fit the given items.

    The causes are a file that is not a label store or has a newer format, a failed read or write,
    stored labels that match none of the declared `classes`, and items or `ids` that have changed
    too much to be matched with their labels. The failed operation changes no stored label.
    """


class SearchAborted(BaseException):
    """Raised when a parameter search or cross-validation cannot give a valid result.

    A search with an `Oracle` is aborted if the labeler fails, `max_labels` is reached, the
    estimator raises an exception, or a score is NaN. The other folds then stop querying. All
    labels are saved, so running the search again resumes it.

    scikit-learn converts any `Exception` in a fold to a NaN score and continues the search, so this
    class derives from `BaseException`. `except Exception` does not catch it: use
    `except SearchAborted`.
    """
