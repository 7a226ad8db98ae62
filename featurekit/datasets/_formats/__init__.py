"""From one DICOM, NIfTI, NRRD, MetaImage or picture file to its slices."""
