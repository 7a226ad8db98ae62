"""Which column is the patient, and which is the label."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest

from featurekit.classifiers import KernelSVM
from featurekit.datasets import load_images, read_features, write_features
from featurekit.evaluation import audit, evaluate
from tests.told import codes, message

CASES = Path(__file__).parents[1] / "fixtures" / "study-cases"
ROWS = np.arange(180)
PATIENT = ROWS // 3
CODES = np.char.mod("A%03d", PATIENT)


def cohort(mixed=False, seed=0):
    """Noise that is a patient's own, and one label for each patient or a leaning to one."""
    rng = np.random.default_rng(seed)
    y = (rng.random(60) < 0.5)[PATIENT] ^ (mixed & (rng.random(180) < 0.04))
    X = rng.normal(size=(60, 5))[PATIENT] + rng.normal(0, 0.1, (180, 5))
    return pd.DataFrame(X).add_prefix("f").assign(label=np.where(y, "ill", "well"))


@pytest.fixture
def read(tmp_path):
    def read(frame, **options):
        frame.to_csv(tmp_path / "t.csv", index=False)
        return read_features(tmp_path / "t.csv", **options)

    return read


@pytest.mark.slow
def test_noise_scores_at_chance_by_patient_and_no_name_is_written():
    result = evaluate(KernelSVM(), read_features(CASES / "series-as-patient.csv"))
    assert (
        result.summary["n_groups"]
        == pd.read_csv(CASES / "series-as-patient.csv").PatientName.nunique()
    )
    assert result.headline["balanced_accuracy"] < 0.65
    assert "'label' as the label, 'PatientName' as the group" in str(result)
    assert "P008" not in result.predictions.to_csv()


@pytest.mark.parametrize(
    "columns",
    [
        {"case": CODES, "study_id": ROWS},
        {"case_id": CODES, "nodule_id": ROWS % 3},
        {"Subject No.": PATIENT, "scan": ROWS},
        {"ID": CODES, "SeriesInstanceUID": ROWS},
        {"PatientName": "Anonymous", "case": CODES},
        {"patient": CODES, "series": ROWS % 3, "study": "LUNG1"},
    ],
)
@pytest.mark.slow
def test_a_scan_or_lesion_never_outranks_the_patient(read, columns):
    assert pd.factorize(read(cohort().assign(**columns)).groups)[0].tolist() == PATIENT.tolist()


@pytest.mark.parametrize(
    "ids",
    [CODES, PATIENT, np.char.translate(CODES, str.maketrans("0123456789", "abcdefghij"))],
    ids=range(3),
)
@pytest.mark.parametrize(
    "beside", [{}, {"nodule_id": ROWS}, {"nodule_id": ROWS % 3}, {"scan": ROWS}]
)
@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("order", [ROWS, np.random.default_rng(0).permutation(180)], ids=range(2))
@pytest.mark.slow
def test_a_column_that_repeats_as_an_id_would_is_asked_about(read, ids, beside, mixed, order):
    frame = cohort(mixed).assign(pt=ids, **beside).iloc[order]
    with pytest.raises(ValueError, match=r"'pt' \(60 values\).*group='NAME'.*group='none'"):
        read(frame)
    table = read(frame, group="pt")
    assert len(set(table.groups)) == 60 and "pt" not in table.blocks[0].columns


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.slow
def test_a_column_is_asked_about_from_five_repeating_values_and_never_beside_a_patient(read, seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([40, 200, 1000])
    y = rng.integers(0, 2, n)
    columns = {
        "age": rng.normal(60 + 8 * y, 10).round(),
        "voxels": rng.lognormal(3 + y, 0.6).round(),
        "grade": rng.binomial(5, 0.3 + 0.3 * y),
        "sex": rng.choice(["F", "M"], n),
        "site_id": rng.integers(0, 4, n),
        "scanner": rng.choice(["GE", "Siemens", "Philips", "Canon", "Toshiba"], n),
        "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 400, n), "D"),
    }
    frame = pd.DataFrame({"id": range(n), "label": y, **columns})
    with pytest.raises(ValueError, match="'age'") as asked:
        read(frame)
    assert "'sex'" not in str(asked.value) and "'site_id'" not in str(asked.value)
    assert read(frame[["id", "label", "sex", "site_id"]].assign(f=0.5)).groups is None
    assert len(set(read(frame.rename(columns={"id": "patient"})).groups)) == n


@pytest.mark.slow
def test_rows_can_be_stated_to_be_independent(read):
    result = evaluate(KernelSVM(), read(cohort().assign(pt=CODES), group="none"))
    assert result.summary["n_groups"] == 180
    assert result.summary["group_source"] == "independent" and "no_groups" not in codes(result)


@pytest.mark.slow
def test_groups_of_scans_bring_a_warning(read):
    assert "scans_as_patients" in codes(evaluate(KernelSVM(), read(cohort().assign(scan=CODES))))


def test_the_arm_of_a_study_is_no_group(read):
    assert len(set(read_features(CASES / "group-is-study-arm.csv").groups)) == 6
    with pytest.raises(ValueError, match=r"'Group'.*group="):
        read(cohort().assign(patient=CODES, Group=PATIENT % 2))
    with pytest.raises(ValueError, match=r"'Group'.*group="):
        evaluate(KernelSVM(), read(cohort().assign(Group=lambda frame: frame.label)))


@pytest.mark.parametrize("ids", [None, "2,02401E+11", 202401000000, 2024010112345670])
def test_ids_that_a_spreadsheet_rounded_are_refused(read, ids):
    with pytest.raises(ValueError, match="a spreadsheet rounded the group"):
        read(cohort().assign(patient=ids)) if ids else read_features(
            CASES / "excel-exponent-ids.csv"
        )
    assert len(set(read(cohort().assign(patient=2024010112345670 + PATIENT)).groups)) == 60


@pytest.mark.slow
def test_the_label_under_another_name_is_no_feature():
    table = read_features(CASES / "label-in-features.csv")
    result = evaluate(KernelSVM(), table)
    assert "malignant" not in table.blocks[0].columns
    assert result.headline["balanced_accuracy"] < 0.65
    assert "'malignant'" in message(result, "label_columns").text


@pytest.mark.slow
def test_a_column_that_nearly_gives_the_class_away_is_named(read):
    frame = cohort().assign(patient=CODES)
    assert audit(read(frame)).warnings == []
    table = read(frame.assign(surgery=(frame.label == "ill") ^ (ROWS % 30 == 0)))
    (warning,) = audit(table).warnings
    assert "'surgery' (AUC 0.97)" in warning
    assert warning in evaluate(KernelSVM(), table).warnings


def test_a_manifest_asks_too_and_takes_the_answer(tmp_path, png):
    png(*(f"{row}.png" for row in range(30)))
    frame = pd.DataFrame({"file": [f"{row}.png" for row in range(30)], "pt": CODES[:30]})
    frame.assign(Histology=PATIENT[:30] % 2, nodule_id=ROWS[:30]).to_csv(path := tmp_path / "m.csv")
    with pytest.raises(ValueError, match=r"m\.csv.*'pt'.*group="):
        load_images(path, label="histology")
    data = load_images(path, label="histology", group="PT")
    assert data.groups.tolist() == CODES[:30].tolist()
    assert data.schema.columns.items() >= {"label": ["Histology"], "group": ["pt"]}.items()
    assert len(set(load_images(path, label="histology", group="none").groups)) == 30
    with pytest.raises(ValueError, match="is no manifest"):
        load_images(tmp_path, group="pt")


def test_the_value_of_a_mask_is_not_the_class(tmp_path, png):
    png("a.png", "b.png")
    cv2.imwrite(str(tmp_path / "m.png"), np.diag(np.uint8([1, 2, 2, 2])))
    text = "Image,Mask,Label,diagnosis\na.png,m.png,1,benign\nb.png,m.png,2,malignant"
    (path := tmp_path / "m.csv").write_text(text)
    with pytest.raises(ValueError, match=r"label=: 'Label', 'diagnosis'"):
        load_images(path)
    data = load_images(path, label="diagnosis")
    assert data.labels.tolist() == ["benign", "malignant"]
    assert [np.count_nonzero(mask) for mask in data.masks] == [1, 3]


@pytest.mark.parametrize("patient", ["case_id", "pt"])
def test_a_group_column_of_visits_never_splits_a_patient(read, patient):
    frame = cohort().assign(Group=ROWS % 6, **{patient: CODES})
    with pytest.raises(ValueError, match="group="):
        evaluate(KernelSVM(), read(frame))


@pytest.mark.parametrize("columns", [{"lesion_id": ROWS % 3}, {"study_id": ROWS}])
def test_rows_of_one_file_stay_together(read, columns):
    assert len(set(read(cohort().assign(Image=CODES, **columns)).groups)) == 60


def test_a_column_of_series_never_splits_a_dicom_patient(tmp_path, dicom):
    for row in range(4):
        dicom(f"{row}.dcm", PatientID="abab"[row])
    frame = pd.DataFrame({"path": [f"{row}.dcm" for row in range(4)], "label": "x"})
    frame.assign(SeriesInstanceUID=list("stuv")).to_csv(tmp_path / "m.csv", index=False)
    assert load_images(tmp_path / "m.csv").groups.tolist() == list("stst")


def test_a_stage_is_asked_about_only_where_nothing_is_called_the_patient(read):
    rng = np.random.default_rng(0)
    stages = ["T1a", "T1b", "T1c", "T2a", "T2b", "T3", "T4", "T0"]
    frame = cohort().assign(label=rng.integers(0, 2, 180), stage=rng.choice(stages, 180))
    with pytest.raises(ValueError, match=r"'stage'.*group='none'"):
        read(frame)
    assert read(frame, group="none").group_source == "independent"
    assert len(set(read(frame.assign(patient=CODES)).groups)) == 60


@pytest.mark.slow
def test_names_link_a_hold_out_and_reach_no_result(read, tmp_path):
    frame = cohort().assign(Name=CODES)
    for name, part in {"train": frame[:120], "test": frame[111:]}.items():
        part = part.assign(f0=part.f0 + len(name))  # So that no row is a copy.
        write_features(read(part), tmp_path / f"{name}.npz")
    train, test = (read_features(tmp_path / f"{name}.npz") for name in ("train", "test"))
    result = evaluate(KernelSVM(), train, test=test)
    assert result.plan.splits[0].train.tolist() == list(range(111))
    assert "A0" not in result.predictions.to_csv()
