"""Conversion of parsed rows to numeric features: imputation, one-hot encoding, dates and text.

The vectorizers are fitted on an unlabeled sample, and store hashes instead of category names.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skactive._data.cell_parser import CellType
from skactive._data.column_types import ColumnType
from skactive._data.containers import EMPTY_INDICES, is_sparse, to_dense
from skactive._data.hashing import splitmix64
from skactive._preprocessing.adapters import RawAndParsedRows
from skactive._preprocessing.ngram_counts import TEXT_BUCKET_COUNT
from skactive._preprocessing.scaling import MAX_TABLE_COLUMNS, Standardizer
from skactive._preprocessing.table_parser import ParsedTable
from skactive._preprocessing.tfidf import TfidfWeighting
from skactive._typing import FloatArray, IntArray, Matrix, SparseMatrix, TableLike

_SECONDS_PER_HOUR = 3600
_SECONDS_PER_DAY = 86_400
# The mean length of a Gregorian year.
_SECONDS_PER_YEAR = 365.2425 * _SECONDS_PER_DAY
_DAYS_PER_WEEK = 7
# 1 January 1970 was a Thursday, and Monday is 0.
_EPOCH_WEEKDAY = 3
_DATE_PART_NAMES = ("seconds since 1970", "day of the year", "weekday", "hour")

# Rows of a matrix from which the medians are computed. Heuristic: the matrix may be very wide.
_MEDIAN_SAMPLE_ROWS = 500
# Fraction of the rows that a value needs for an indicator feature. Heuristic: a rarer value would
# seldom be labeled twice.
_MIN_INDICATOR_FREQUENCY = 0.005
# Heuristic: a table may have this number of indicators however many numeric features it has.
_MIN_INDICATOR_LIMIT = 100
# Heuristic: a category column also gets hashed features if a larger fraction of its cells has no
# indicator.
_MAX_UNENCODED_FRACTION = 0.1
# Hash buckets for each such column. Heuristic.
_CATEGORY_BUCKET_COUNT = 1 << 14


class FeatureBlocks(NamedTuple):
    """The features of some rows. A block is None if no column contributes to it."""

    # Numbers, date parts and indicators.
    numeric: Matrix | None
    # TF-IDF features of all text columns together.
    text: sparse.csr_array | None = None
    # Hashed one-hot features of the category columns that have many rare values.
    rare_categories: sparse.csr_array | None = None


class SourcedFeatures(NamedTuple):
    """A feature matrix with the index of the input column from which each feature is derived."""

    features: Matrix
    source_columns: IntArray


class Vectorizer(ABC):
    """A fitted conversion from the output of an input adapter to numeric features."""

    @property
    @abstractmethod
    def n_columns(self) -> int:
        """The number of input columns."""

    @property
    @abstractmethod
    def column_types(self) -> list[ColumnType]:
        """The type of each input column."""

    @abstractmethod
    def transform(self, rows: TableLike) -> FeatureBlocks:
        """Compute the features of some rows.

        Parameters
        ----------
        rows : table-like of length n_samples
            The result of `InputAdapter.transform`.

        Returns
        -------
        blocks : FeatureBlocks
            Matrices with n_samples rows and no missing values.
        """

    @abstractmethod
    def transform_with_source_columns(self, rows: TableLike) -> list[SourcedFeatures]:
        """Compute features that are each derived from a single input column.

        Parameters
        ----------
        rows : table-like of length n_samples
            The result of `InputAdapter.transform`.

        Returns
        -------
        blocks : list of SourcedFeatures
            The same features as from `transform`, but with separate ones for each text column.
        """

    @abstractmethod
    def fit_standardizer(self, features: Matrix) -> Standardizer:
        """Fit a scaling for a model that cannot learn the relevance of each feature.

        Parameters
        ----------
        features : ndarray or sparse matrix of shape (n_samples, n_numeric_features)
            The ``numeric`` block of a sample.

        Returns
        -------
        standardizer : Standardizer
            The scaling of that block.
        """

    @abstractmethod
    def get_feature_names(self, X: TableLike) -> list[str]:
        """Return the names of the features.

        Parameters
        ----------
        X : table-like
            Unparsed rows, in which the names of the categories are looked up.

        Returns
        -------
        names : list of str
            The names for all blocks of `transform`, in order.
        """


def fit_vectorizer(sample: TableLike, add_missing_indicators: bool) -> Vectorizer:
    """Fit the vectorizer that suits ``sample``, a result of `InputAdapter.transform`.

    With ``add_missing_indicators``, a numeric column with frequent missing values gets an
    additional feature that marks them.
    """
    parsed = _get_parsed_rows(sample)
    if isinstance(parsed, ParsedTable):
        return TableVectorizer(parsed, add_missing_indicators)
    return NumericVectorizer(parsed, add_missing_indicators)


class NumericVectorizer(Vectorizer):
    """A vectorizer for a matrix. It imputes the column median, or 0 in a sparse matrix."""

    def __init__(self, sample: Matrix, add_missing_indicators: bool) -> None:
        self._n_columns = sample.shape[1]
        self._medians: FloatArray = np.zeros(1)
        self._indicator_columns = EMPTY_INDICES
        if is_sparse(sample):
            return

        self._medians = _compute_medians(sample[:_MEDIAN_SAMPLE_ROWS])
        if add_missing_indicators and self._n_columns <= MAX_TABLE_COLUMNS:
            missing_fractions = np.isnan(sample).mean(axis=0)
            self._indicator_columns = np.flatnonzero(missing_fractions >= _MIN_INDICATOR_FREQUENCY)

    @property
    def n_columns(self) -> int:
        return self._n_columns

    @property
    def column_types(self) -> list[ColumnType]:
        # This list is not stored, because a sparse matrix may have millions of columns.
        return [ColumnType.NUMBER] * self._n_columns

    def transform(self, rows: TableLike) -> FeatureBlocks:
        return FeatureBlocks(numeric=self._impute(_get_parsed_rows(rows)))

    def transform_with_source_columns(self, rows: TableLike) -> list[SourcedFeatures]:
        source_columns = np.append(np.arange(self._n_columns), self._indicator_columns)
        return [SourcedFeatures(self._impute(_get_parsed_rows(rows)), source_columns)]

    def fit_standardizer(self, features: Matrix) -> Standardizer:
        return Standardizer.from_columns(features)

    def get_feature_names(self, X: TableLike) -> list[str]:
        return [f"x{index}" for index in range(self._n_columns)]

    def _impute(self, X: Matrix) -> Matrix:
        """Fill the missing values of ``X`` and append the indicators. Copy only if necessary."""
        if is_sparse(X):
            return _impute_sparse(X)

        is_missing = np.isnan(X)
        if len(self._indicator_columns) == 0 and not is_missing.any():
            return X
        imputed = np.where(is_missing, self._medians, X)
        return np.column_stack([imputed, is_missing[:, self._indicator_columns]])


class _Indicator(NamedTuple):
    """A binary feature that marks the cells of one column that have one value."""

    column_index: int
    # The parsed value, which is NaN for missing cells.
    value: float
    # The number of rows in the sample that have the value.
    row_count: int


class TableVectorizer(Vectorizer):
    """A vectorizer for a parsed table.

    The numeric block contains the number columns in their original order, then the parts of each
    date column, and then an indicator for each frequent value.
    """

    def __init__(self, sample: ParsedTable, add_missing_indicators: bool) -> None:
        self._adapter = sample.adapter
        self._column_types = sample.infer_column_types()
        types = np.array(self._column_types)
        is_informative = np.array(
            [column_type.is_informative for column_type in self._column_types]
        )

        # A numeric id or constant column is kept as zeros, so that a numeric table has one feature
        # per column.
        has_only_numbers = (sample.cell_types <= CellType.NUMBER).all(axis=0)
        is_number = (types == ColumnType.NUMBER) | (~is_informative & has_only_numbers)
        self._number_columns = np.flatnonzero(is_number)
        self._date_columns = np.flatnonzero(types == ColumnType.DATE)
        self._text_columns = np.flatnonzero(types == ColumnType.TEXT)

        date_part_count = len(_DATE_PART_NAMES) * len(self._date_columns)
        self._continuous_mask = np.append(is_informative[is_number], np.ones(date_part_count))
        self._medians = _compute_medians(self._compute_continuous_features(sample))

        has_text = len(self._text_columns) > 0
        has_other_columns = bool(np.any(is_informative & (types != ColumnType.TEXT)))
        self._has_numeric_block = has_other_columns or not has_text

        indicators = self._select_indicators(sample, add_missing_indicators)
        self._indicator_columns = np.array(
            [indicator.column_index for indicator in indicators], dtype=int
        )
        self._indicator_values = np.array(
            [indicator.value for indicator in indicators], dtype=float
        )

        row_counts = [indicator.row_count for indicator in indicators]
        encoded_counts = np.bincount(self._indicator_columns, row_counts, minlength=self.n_columns)
        has_rare_values = 1 - encoded_counts / len(sample.values) > _MAX_UNENCODED_FRACTION
        self._hashed_columns = np.flatnonzero((types == ColumnType.CATEGORY) & has_rare_values)

        self._tfidf = None
        if has_text:
            self._tfidf = TfidfWeighting(self._sum_ngram_counts(sample, self._text_columns))

    @property
    def n_columns(self) -> int:
        return len(self._column_types)

    @property
    def column_types(self) -> list[ColumnType]:
        return self._column_types

    def transform(self, rows: TableLike) -> FeatureBlocks:
        table = _get_parsed_rows(rows)
        numeric = self._compute_numeric_block(table) if self._has_numeric_block else None
        text = None
        if self._tfidf is not None:
            text = self._tfidf.transform(self._sum_ngram_counts(table, self._text_columns))
        rare_categories = self._hash_categories(table) if len(self._hashed_columns) > 0 else None
        return FeatureBlocks(numeric, text, rare_categories)

    def transform_with_source_columns(self, rows: TableLike) -> list[SourcedFeatures]:
        table = _get_parsed_rows(rows)
        date_sources = np.repeat(self._date_columns, len(_DATE_PART_NAMES))
        sources = np.concatenate([self._number_columns, date_sources, self._indicator_columns])
        if len(sources) == 0:
            # Attribute the constant feature of an otherwise empty block to the first column.
            sources = np.array([0])
        blocks = [SourcedFeatures(self._compute_numeric_block(table), sources)]

        if self._tfidf is not None:
            for column_index in self._text_columns.tolist():
                features = self._tfidf.transform(self._sum_ngram_counts(table, [column_index]))
                blocks.append(SourcedFeatures(features, np.full(features.shape[1], column_index)))

        if len(self._hashed_columns) > 0:
            sources = np.repeat(self._hashed_columns, _CATEGORY_BUCKET_COUNT)
            blocks.append(SourcedFeatures(self._hash_categories(table), sources))
        return blocks

    def fit_standardizer(self, features: Matrix) -> Standardizer:
        return Standardizer.from_table(to_dense(features), len(self._indicator_columns))

    def get_feature_names(self, X: TableLike) -> list[str]:
        names = []
        if self._has_numeric_block:
            names += self._get_continuous_names() + self._get_indicator_names(X)
            if not names:
                names.append("constant")

        if self._tfidf is not None:
            names += [f"term {index}" for index in range(self._tfidf.n_features)]

        for column_index in self._hashed_columns.tolist():
            name = self._adapter.get_column_name(column_index)
            names += [f"{name}: rare value {bucket}" for bucket in range(_CATEGORY_BUCKET_COUNT)]
        return names

    def _get_continuous_names(self) -> list[str]:
        get_name = self._adapter.get_column_name
        names = [str(get_name(index)) for index in self._number_columns.tolist()]
        for column_index in self._date_columns.tolist():
            names += [f"{get_name(column_index)}: {part}" for part in _DATE_PART_NAMES]
        return names

    def _get_indicator_names(self, X: TableLike) -> list[str]:
        if len(self._indicator_columns) == 0:
            return []

        cells_by_value = self._adapter.map_values_to_cells(X)
        names = []
        for column_index, value in zip(
            self._indicator_columns.tolist(), self._indicator_values.tolist(), strict=True
        ):
            if np.isnan(value):
                category = "(missing)"
            else:
                category = str(cells_by_value[column_index].get(value, "(not in X)")).strip()
            names.append(f"{self._adapter.get_column_name(column_index)} = {category}")
        return names

    def _select_indicators(
        self, sample: ParsedTable, add_missing_indicators: bool
    ) -> list[_Indicator]:
        """Return the most frequent values of all columns, up to a limit, ordered by column."""
        if not self._has_numeric_block:
            return []

        candidates = []
        for column_index, column_type in enumerate(self._column_types):
            if column_type.is_informative:
                candidates += _find_frequent_values(
                    sample, column_index, column_type, add_missing_indicators
                )

        candidates.sort(key=attrgetter("row_count"), reverse=True)
        max_count = max(MAX_TABLE_COLUMNS - len(self._medians), _MIN_INDICATOR_LIMIT)
        return sorted(candidates[:max_count], key=attrgetter("column_index"))

    def _compute_continuous_features(self, table: ParsedTable) -> FloatArray:
        """Return the numbers and the date parts, with NaN for cells of any other type."""
        numbers = _select_values(table, self._number_columns, CellType.NUMBER)
        seconds = _select_values(table, self._date_columns, CellType.DATE)

        day_of_year = seconds % _SECONDS_PER_YEAR // _SECONDS_PER_DAY
        weekday = (seconds // _SECONDS_PER_DAY + _EPOCH_WEEKDAY) % _DAYS_PER_WEEK
        hour = seconds % _SECONDS_PER_DAY / _SECONDS_PER_HOUR
        date_parts = np.stack([seconds, day_of_year, weekday, hour], axis=2)

        features = np.column_stack([numbers, date_parts.reshape(len(seconds), -1)])
        return features * self._continuous_mask

    def _compute_numeric_block(self, table: ParsedTable) -> FloatArray:
        """Return the imputed features and the indicators, or one zero column if there are none."""
        continuous = self._compute_continuous_features(table)
        imputed = np.where(np.isnan(continuous), self._medians, continuous)

        values = table.values[:, self._indicator_columns]
        are_both_missing = np.isnan(values) & np.isnan(self._indicator_values)
        indicators = (values == self._indicator_values) | are_both_missing

        block = np.column_stack([imputed, indicators])
        return block if block.size > 0 else np.zeros((len(block), 1))

    def _hash_categories(self, table: ParsedTable) -> sparse.csr_array:
        """One-hot encode hashed values. An inner product is the fraction of equal cells."""
        column_count = len(self._hashed_columns)
        value_bits = np.ascontiguousarray(table.values[:, self._hashed_columns]).view(np.uint64)
        buckets = (splitmix64(value_bits) % _CATEGORY_BUCKET_COUNT).astype(np.int32)
        indices = buckets + _CATEGORY_BUCKET_COUNT * np.arange(column_count, dtype=np.int32)

        data = np.full(indices.size, column_count**-0.5, dtype=np.float32)
        indptr = np.arange(0, indices.size + 1, column_count, dtype=np.int32)
        shape = (len(indices), _CATEGORY_BUCKET_COUNT * column_count)
        return sparse.csr_array((data, indices.ravel(), indptr), shape=shape)

    def _sum_ngram_counts(
        self, table: ParsedTable, column_indices: Sequence[int] | IntArray
    ) -> sparse.csr_array:
        """Sum the n-gram counts of some text columns, to shape (n_samples, TEXT_BUCKET_COUNT)."""
        counts = sparse.csr_array(table.ngram_counts)
        is_selected = np.isin(self._adapter.text_columns, column_indices)
        data = np.where(is_selected[counts.indices // TEXT_BUCKET_COUNT], counts.data, 0)

        # `sum_duplicates` works in place, so it must not get the arrays of `table`.
        total = sparse.csr_array(
            (data, counts.indices % TEXT_BUCKET_COUNT, counts.indptr.copy()),
            shape=(counts.shape[0], TEXT_BUCKET_COUNT),
        )
        total.sum_duplicates()
        total.eliminate_zeros()
        return total


def _get_parsed_rows(rows: TableLike) -> Any:
    """Return the matrix or `ParsedTable` in the output of an input adapter."""
    return rows.parsed if isinstance(rows, RawAndParsedRows) else rows


def _select_values(table: ParsedTable, column_indices: IntArray, cell_type: CellType) -> FloatArray:
    """Return the values of some columns, with NaN for each cell that is not of ``cell_type``."""
    has_type = table.cell_types[:, column_indices] == cell_type.value
    return np.where(has_type, table.values[:, column_indices], np.nan)


def _find_frequent_values(
    sample: ParsedTable, column_index: int, column_type: ColumnType, add_missing_indicators: bool
) -> list[_Indicator]:
    """Return the values of one column that are frequent enough for an indicator."""
    values = sample.values[:, column_index]
    if column_type in (ColumnType.NUMBER, ColumnType.DATE):
        # Only the cells that are neither numbers nor dates need indicators.
        cell_types = sample.cell_types[:, column_index]
        is_eligible = cell_types > CellType.DATE.value
        if add_missing_indicators:
            is_eligible |= cell_types == CellType.MISSING.value
        values = values[is_eligible]

    uniques, counts = np.unique(values, return_counts=True)
    is_frequent = counts >= _MIN_INDICATOR_FREQUENCY * len(sample.values)
    if column_type is ColumnType.TEXT:
        # In a small sample, even a text that occurs once reaches the minimum frequency.
        is_frequent &= counts > 1
    return [
        _Indicator(column_index, value, count)
        for value, count in zip(uniques[is_frequent], counts[is_frequent], strict=True)
    ]


def _impute_sparse(X: SparseMatrix) -> SparseMatrix:
    if not np.isnan(X.data).any():
        return X
    return type(X)((np.nan_to_num(X.data), X.indices, X.indptr), shape=X.shape)


def _compute_medians(X: FloatArray) -> FloatArray:
    """Return the upper median of the non-missing values of each column, or 0 if it has none."""
    # NaN is sorted last.
    sorted_values = np.sort(X.astype(float), axis=0)
    middle_indices = np.count_nonzero(~np.isnan(X), axis=0) // 2
    return np.nan_to_num(sorted_values[middle_indices, np.arange(X.shape[1])])
