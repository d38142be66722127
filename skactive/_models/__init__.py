"""Stateful learners that turn labels into a version space."""
