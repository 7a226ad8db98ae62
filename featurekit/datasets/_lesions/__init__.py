"""From the rows of a manifest to lesions."""
