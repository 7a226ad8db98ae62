"""Which slices are copies, and which come from one scan."""
