"""Conversion of the user's rows to numeric features."""
