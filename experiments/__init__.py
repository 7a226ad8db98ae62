"""Each paper's experiment, as a script."""
