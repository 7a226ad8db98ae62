"""File names and their numbering as cues for ``infer_groups``."""

import hashlib

import cv2
import numpy as np
import pandas as pd
import pytest

from featurekit.datasets import as_images, infer_groups, load_images, make_phantoms

WORDS = "ash birch cedar elm fir hazel larch maple oak pine rowan yew".split()  # noqa: SIM905


def textures(count, seed=0):
    """Pictures that have nothing in common, so that only their names can link them."""
    coarse = np.random.default_rng(seed).integers(0, 256, (count, 24, 24), np.uint8)
    return [cv2.resize(picture, (64, 64), interpolation=cv2.INTER_CUBIC) for picture in coarse]


def saved(folder, names, images=None):
    paths = [folder / f"{name}.png" for name in names]
    for path, image in zip(paths, images or textures(len(paths)), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), image)
    return paths


def assert_same_groups(found, expected):
    assert pd.factorize(found)[0].tolist() == pd.factorize(np.array(expected))[0].tolist()


# The name of slice s of patient p, and how few patients are enough to tell it from a class's.
WITH_IDS = [
    (lambda p, s: f"patient{p}_slice{s}", 2),
    (lambda p, s: f"slice{s}_patient{p}", 2),
    (lambda p, s: f"Patient {p} {'abc'[s]}", 2),
    (lambda p, s: f"P{p:03}-{17 * s + p:04}", 2),
    (lambda p, s: f"scan_{p:03}_z{40 * s:03}", 2),
    (lambda p, s: f"patient{p}/{s}", 2),
    (lambda p, s: f"LIDC-IDRI-{p:04}_n{3 * p + s}", 2),
    (lambda p, s: f"{'benign' if s else 'malignant'}/LIDC-IDRI-{p:04}_n{3 * p + s}", 2),
    (lambda p, s: f"2020.01.24.9191{p}-p27-{132 + s}", 12),
    (lambda p, s: f"{WORDS[p]}%{s}", 12),
    (lambda p, s: f"{p}_{s}_512", 12),
    (lambda p, s: f"{p}_{s % 2}_{s}", 12),
    (lambda p, s: f"site{p % 2}_{p}_{s}", 12),
    (lambda p, s: f"{p} ({s + 1})", 12),
    (lambda p, s: f"{hashlib.sha256(bytes([p])).hexdigest()[:32]}_{s}", 12),
]


@pytest.mark.parametrize(("name", "patients"), WITH_IDS, ids=[n(1, 2) for n, _ in WITH_IDS])
@pytest.mark.slow
def test_an_id_in_the_names_joins_a_patient(tmp_path, name, patients):
    paths = saved(tmp_path, [name(p, s) for p in range(patients) for s in range(3)])
    assert_same_groups(infer_groups(paths), np.repeat(range(patients), 3))


WITHOUT_IDS = [
    lambda kind, n: f"{WORDS[kind]}/{WORDS[kind]} case ({n + 1})",
    lambda kind, n: f"{WORDS[kind]}_{n}",
    lambda kind, n: f"{WORDS[kind]}/img_{n:04}",
    lambda kind, n: f"{kind}/{n}",
    lambda kind, n: f"class{kind}_{n:03}",
    lambda kind, n: f"{WORDS[kind]}/COVID-19_{n}_512",
    lambda kind, n: f"{WORDS[kind]}/scan_2020_{n}",
    lambda kind, n: f"{WORDS[kind]}/patient{n}",
    lambda kind, n: f"{n + 108:06}" + f" ({kind + 1})" * (kind > 0),
    lambda kind, n: f"ID_{50 * kind + n:04}_Z_{n % 7:04}",
]


@pytest.mark.parametrize("sizes", [(3, 3, 2), (25, 25, 4)], ids=["small set", "small class"])
@pytest.mark.parametrize("name", WITHOUT_IDS, ids=[name(1, 2) for name in WITHOUT_IDS])
@pytest.mark.slow
def test_a_class_numbered_straight_through_stays_apart(tmp_path, name, sizes):
    names = [name(kind, n) for kind, size in enumerate(sizes) for n in range(size)]
    assert len(set(infer_groups(saved(tmp_path, names)))) == len(names)


def test_neither_many_classes_nor_a_class_among_patients_is_a_patient(tmp_path):
    names = [f"{word}/{word}_{n}" for word in WORDS for n in range(3)]
    names += [f"benign_{n}" for n in range(4)]
    paths = saved(tmp_path, names + [f"{p}_{s}" for p in range(12) for s in range(2)])
    assert_same_groups(infer_groups(paths), [*range(40), *np.repeat(range(40, 52), 2)])


def test_patients_numbered_afresh_in_each_class_are_strangers(tmp_path):
    names = [f"{kind}/patient{p}_{s}" for kind in "ab" for p in range(3) for s in range(2)]
    assert_same_groups(infer_groups(saved(tmp_path, names)), np.repeat(range(6), 2))


def test_a_slice_number_in_the_place_of_an_id_does_not_chain_the_scans(tmp_path):
    data = make_phantoms(6, 4, size=128)
    names = [f"{s:03}_{p}" for p in range(6) for s in range(4)]
    assert_same_groups(infer_groups(saved(tmp_path, names, list(data.images))), data.groups)


def test_ids_of_parts_of_scans_add_to_what_the_pixels_show(tmp_path):
    data = make_phantoms(6, 4, size=128)
    names = [f"img_{n:04}_{version}" for version in range(2) for n in range(24)]
    paths = saved(tmp_path, names, [*data.images, *textures(24)])
    assert_same_groups(infer_groups(paths), np.tile(data.groups, 2))


def test_numbering_keeps_thick_steps_together(tmp_path):
    # Each slice shares two thirds of its pattern with the next: too little to link arrays.
    layers = np.array(textures(24), float).reshape(3, 8, 64, 64)
    scans = (layers[:, 2:] + layers[:, 1:-1] + layers[:, :-2]).reshape(18, 64, 64) / 3
    images = list(scans.astype(np.uint8))
    paths = saved(tmp_path, [f"img_{3 * n}" for n in range(18)], images)
    assert_same_groups(infer_groups(paths), np.repeat(range(3), 6))


@pytest.mark.slow
def test_numbered_strangers_are_grouped_as_their_arrays_are(tmp_path):
    images = list(make_phantoms(40, 1, size=128).images)
    paths = saved(tmp_path, range(40), images)
    assert_same_groups(infer_groups(paths), infer_groups(images))


def test_names_count_in_any_order_beside_arrays_and_in_the_cache(tmp_path):
    images, cache = textures(7), tmp_path / "cache"
    named = saved(tmp_path, [f"patient{n // 3}_{n}" for n in range(6)], images[:6])
    mixed, order = as_images([*named, images[6]]), [4, 6, 0, 3, 5, 2, 1]
    assert len(set(infer_groups(images, memory=cache))) == 7
    found = infer_groups(mixed, memory=cache)
    assert_same_groups(found, [0, 0, 0, 1, 1, 1, 2])
    for memory in (None, cache):
        assert infer_groups(mixed[order], memory=memory).tolist() == found[order].tolist()


def test_a_name_need_not_be_valid_unicode(tmp_path):
    paths = saved(tmp_path, ["patient1_1", "patient1_2", "patient2_1"])
    paths = [path.rename(path.with_name(f"\udcff {path.name}")) for path in paths]
    assert_same_groups(infer_groups(paths), [0, 0, 1])


@pytest.mark.slow
def test_real_nodules_are_grouped_by_their_names(real_data):
    table = pd.read_csv(real_data / "lidc-2d.csv")[:300]
    found = pd.Series(infer_groups([real_data / path for path in table["path"]]))
    assert found.groupby(table["patient"]).nunique().max() == 1
    assert found.nunique() >= 0.95 * table["patient"].nunique()


@pytest.mark.parametrize(("step", "as_files"), [(3, False), (10, True)])
@pytest.mark.slow
def test_real_series_hold_together_at_thick_steps(real_data, tmp_path, step, as_files):
    scans = [load_images(real_data / f"scans/{n}/ct").images[::step] for n in ("lung1-001", "ibsi")]
    strangers = as_images(sorted((real_data / "lung-masks/images").iterdir()))
    images = [*scans[0], *scans[1], *strangers]
    found = infer_groups(saved(tmp_path, range(len(images)), images) if as_files else images)
    assert_same_groups(found[:-53], np.repeat([0, 1], list(map(len, scans))))
    assert len(set(found[-53:]) - set(found[:-53])) >= 50
