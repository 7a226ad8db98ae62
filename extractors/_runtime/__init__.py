"""Running a network: devices, weights, and the extraction and training loops."""
