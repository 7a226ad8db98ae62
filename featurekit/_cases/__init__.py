"""The rows of a study as models and evaluation take them, whatever form they came in."""
