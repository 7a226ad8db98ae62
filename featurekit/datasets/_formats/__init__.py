"""From one DICOM, NIfTI or picture file to grey slices."""
