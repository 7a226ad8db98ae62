"""Following nodules from one scan of a patient to the next."""
