"""Utilities that import nothing from the other packages."""
