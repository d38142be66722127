"""Target types: the only code that knows what kind of value a label is."""
