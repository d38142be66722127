"""Risk bounds, the labels that they need, and the report."""
