"""An input file with its label store and saved options."""
