"""The ``skactive`` command: argument parsing and printing."""
