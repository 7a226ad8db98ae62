"""What the columns of a manifest or feature table mean, and the checks on their cells."""
