"""From a tree of folders or a manifest to a table of image files."""
