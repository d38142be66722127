"""Row tracking and sampling within a run."""
