"""Labeling of a whole pool to a guaranteed error rate or recall.

`runner` decides which labels to query, and accesses the pool through a `backend`. The guarantee
rests on `acceptance_test`. The other modules compute estimates, which affect only the label cost.

An *item* is a group of duplicate rows that share one label. Arrays named ``items`` hold indices
into the arrays of `item_labels.ItemLabels`. A *violation* is a row that counts against the
objective: a wrong label, a missed positive, or an abstention.
"""
