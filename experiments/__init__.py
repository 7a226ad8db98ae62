"""Each paper's experiment, as a script. ``featurekit evaluate`` runs ``entropy_svm``."""
