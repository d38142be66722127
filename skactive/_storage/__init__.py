"""The SQLite label store, and the keys and fingerprints that identify items in it.

The output of this package is stored in users' files. docs/store.md describes the format, and
tests/test_stored_formats.py pins it.
"""
