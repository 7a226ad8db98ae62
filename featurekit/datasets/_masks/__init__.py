"""Label images, contours and DICOM segmentations, placed on a scan."""
