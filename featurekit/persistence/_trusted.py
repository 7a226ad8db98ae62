"""All that a model file may name, beside what skops trusts: arrays and scikit-learn's estimators.

featurekit's own classes go by their public names, so the module that defines one can move.
Nothing here may run a program, or read or write a file, when it is built or called.
"""

_NAMES = {
    "featurekit.classifiers": "KernelSVM NetworkClassifier",
    "featurekit.detection": "NoduleDetector",
    "featurekit.evaluation": """CalibratedModel NoveltyCheck Question RangeCheck
        SizedUnion StratifiedGroupSplit""",
    "featurekit.extractors": """DCNNExtractor DINOv2Extractor DensityExtractor FunctionExtractor
        HubExtractor HybridExtractor InceptionV3Extractor KerasExtractor LungCFEx24Extractor
        ProfileExtractor RadiomicsExtractor ResNet50Extractor RobustFeatures SizeExtractor
        TextureExtractor VGG16Extractor XceptionExtractor""",
    "featurekit.preprocessing": """Augmenter Denoiser Enhancer LesionCropper LungSegmenter
        NoduleExtractor StretchedCopies""",
    "featurekit.selection": """BlockScaler ClinicalEncoder ColumnPicker FuzzyEntropySelector
        ComBat CorrelationPruner NormalScores ShannonEntropySelector fuzzy_gain shannon_gain""",
    "featurekit.survival": "CoxModel SurvivalModel",
    # What scikit-learn's estimators hold once fitted, or take as parameters.
    "numpy": "dtype mean median",
    "scipy._lib.array_api_compat.numpy._aliases": "asarray",
    "scipy.interpolate._bsplines": "BSpline",
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "sklearn.cluster._bisect_k_means": "_BisectingTree",
    "sklearn.cluster._kmeans": "_kmeans_single_elkan _kmeans_single_lloyd",
    "sklearn.compose._column_transformer": "make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.feature_selection._mutual_info": "mutual_info_classif mutual_info_regression",
    "sklearn.feature_selection._univariate_selection": "chi2 f_classif f_regression r_regression",
    "sklearn.gaussian_process._gpc": "_BinaryGaussianProcessClassifierLaplace",
    "sklearn.gaussian_process.kernels": """ConstantKernel DotProduct ExpSineSquared Exponentiation
        Matern Product RBF RationalQuadratic Sum WhiteKernel""",
    "sklearn.metrics._classification": """accuracy_score balanced_accuracy_score brier_score_loss
        cohen_kappa_score f1_score fbeta_score jaccard_score log_loss matthews_corrcoef
        precision_score recall_score""",
    "sklearn.metrics._dist_metrics": """ChebyshevDistance64 EuclideanDistance64 ManhattanDistance64
        MinkowskiDistance64""",
    "sklearn.metrics._ranking": "average_precision_score roc_auc_score top_k_accuracy_score",
    "sklearn.metrics._regression": """mean_absolute_error mean_squared_error r2_score
        root_mean_squared_error""",
    "sklearn.metrics._scorer": "_MultimetricScorer _PassthroughScorer _Scorer",
    "sklearn.model_selection._split": """GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut
        LeaveOneOut LeavePGroupsOut LeavePOut RepeatedKFold RepeatedStratifiedKFold ShuffleSplit
        StratifiedGroupKFold StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit
        _CVIterableWrapper""",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
}

TRUSTED = frozenset(
    f"{module}.{name}" for module, names in _NAMES.items() for name in names.split()
)
