"""What the figures mean, in the plain words that head the report and the terminal's output."""
