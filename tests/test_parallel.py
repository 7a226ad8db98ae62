"""Work on all cores gives what one would, in order, and prepares each image once."""

import os
import subprocess
import sys
import threading
import time
import warnings
from collections import Counter

import cv2
import joblib
import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from featurekit import evaluate, make_model
from featurekit._core import helpers, parallel, spool
from featurekit._core.messages import collecting, note
from featurekit._core.parallel import attempts, cores, in_a_process, in_parallel, prefetch
from featurekit._core.percentiles import median, percentiles
from featurekit._core.quiet import quietly
from featurekit._core.text import SPELLING
from featurekit.classifiers import KernelSVM
from featurekit.cli._output import as_flag
from featurekit.datasets import as_images, load_images, load_lesions, make_phantoms
from featurekit.datasets._formats import nifti, picture
from featurekit.extractors import (
    DCNNExtractor,
    ProfileExtractor,
    RadiomicsExtractor,
    SizeExtractor,
    TextureExtractor,
)
from featurekit.preprocessing import Denoiser, LesionCropper, LungSegmenter, _segmenter


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 4)


@pytest.mark.parametrize("count", [0, 1, 2, 300])
def test_results_keep_their_order(count):
    def late(number):
        time.sleep(0.002 * (number % 7 == 0))
        return number**2

    assert list(in_parallel(late, iter(range(count)))) == [n**2 for n in range(count)]


@pytest.mark.parametrize(("at_most", "threads"), [(None, 4), (2, 2)])
def test_items_are_worked_on_at_once_each_with_its_share_of_the_cores(at_most, threads):
    together = threading.Barrier(threads, timeout=30)

    def share(_):
        together.wait()
        return cores()

    assert list(in_parallel(share, range(threads), at_most=at_most)) == [4 // threads] * threads
    assert cores() == 4


def test_the_threads_stay_a_little_ahead_and_end_with_the_caller():
    started = []
    results = in_parallel(started.append, range(10**9))
    for _ in range(1000):
        next(results)
    results.close()
    assert len(started) <= 1000 + 10 * parallel._LARGEST_CHUNK
    for thread in (each for each in threading.enumerate() if each.name.startswith("featurekit")):
        thread.join(30)
        assert not thread.is_alive()


def test_the_first_error_in_order_is_raised_unless_each_is_an_attempt():
    def failing(number):
        time.sleep(0.02 * (number == 1))
        if number in (1, 2):
            raise ValueError(number)

    before = []
    with pytest.raises(ValueError, match="1"):
        before.extend(in_parallel(failing, range(-200, 5)))
    assert len(before) == 201
    assert [bool(each.exception()) for each in attempts(failing, range(4))] == [0, 1, 1, 0]


def test_the_next_item_is_made_while_the_caller_works():
    made = threading.Event()

    def items():
        yield 1
        made.set()
        yield 2

    stream = prefetch(items())
    assert next(stream) == 1
    assert made.wait(30)
    assert list(stream) == [2]


def test_messages_from_threads_are_kept():
    with collecting(quiet=True) as messages:
        list(prefetch(in_parallel(lambda n: note("a", str(n)), range(9))))
    assert len(messages) == 9


@pytest.mark.slow
def test_blas_has_one_thread_in_a_task_and_its_own_number_afterwards():
    script = """if True:
        import joblib, numpy, threadpoolctl, time
        from featurekit._core.parallel import in_parallel

        def threads(seconds=0):
            time.sleep(seconds)
            return {each["num_threads"] for each in threadpoolctl.threadpool_info()}

        joblib.cpu_count, before = lambda: 4, threads()
        assert next(in_parallel(threads, [0.5, 0])) == {1}
        for _ in in_parallel(threads, [0.01, 0.03] * 9):
            with threadpoolctl.threadpool_limits(1):  # As scikit-learn's KMeans does.
                time.sleep(0.02)
        assert threads() == before
    """
    two = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "2")
    subprocess.run([sys.executable, "-c", script], env=os.environ | two, check=True)


@pytest.mark.slow
def test_work_goes_on_in_a_thread_that_outlives_the_script():
    script = """if True:
        import joblib, threading, time
        from featurekit._core.parallel import in_parallel, prefetch

        def late():
            time.sleep(0.2)
            print(sum(prefetch(in_parallel(abs, range(5)))))

        joblib.cpu_count = lambda: 4
        threading.Thread(target=late).start()
    """
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"10"


def test_closing_waits_for_no_task():
    """The garbage collector may close it in a thread whose lock a task is waiting for."""
    running, closed, ended = threading.Event(), threading.Event(), threading.Event()

    def task(is_slow):
        if is_slow:
            running.set()
            closed.wait(30)
            ended.set()

    results = in_parallel(task, [False, True])
    next(results)
    running.wait(30)
    results.close()
    assert not ended.is_set()
    closed.set()


@pytest.mark.slow
def test_a_worker_of_joblib_takes_only_its_share():
    with joblib.parallel_config("loky", inner_max_num_threads=3):
        assert joblib.Parallel(2)(joblib.delayed(cores)() for _ in range(2)) == [3, 3]


def test_one_thread_is_silenced_and_no_other():
    inside, warned = threading.Event(), threading.Event()

    def decode():
        with quietly():
            inside.set()
            warned.wait(30)
            warnings.warn("a name from a header", stacklevel=1)

    with warnings.catch_warnings(record=True, action="always") as caught:
        thread = threading.Thread(target=decode)
        thread.start()
        inside.wait(30)
        with quietly():
            pass
        warnings.warn("the user's own", stacklevel=1)
        warned.set()
        thread.join()
    assert [str(each.message) for each in caught] == ["the user's own"]


def test_no_filter_of_the_user_brings_out_what_pydicom_quotes():
    from featurekit.datasets._formats.dicom_tags import pydicom

    with warnings.catch_warnings(record=True) as caught:
        with quietly():
            warnings.simplefilter("always")
            pydicom.uid.UID("DOE^JANE")
        assert not caught
        pydicom.uid.UID("THEIR^OWN")
    assert len(caught) == 1


@pytest.fixture
def ready_helpers(monkeypatch):
    """Two running helpers, and a list of the functions that they have answered for."""
    answered, pool, call = [], helpers._Pool(), helpers._Pool.call
    pool.grow(2, "os")
    assert all(pipe.poll(120) for pipe in pool._starting)

    def spy(self, function, arguments):
        result = call(self, function, arguments)
        answered.append(function.__name__)
        return result

    monkeypatch.setattr(helpers._POOL, "get", lambda: pool)
    monkeypatch.setattr(helpers._Pool, "call", spy)
    yield pool, answered
    for process in pool._processes:
        process.terminate()


@pytest.mark.slow
def test_helpers_read_and_measure_as_this_process_does(ready_helpers, tmp_path, monkeypatch):
    make_phantoms(12, 1, unit="lesion").save(tmp_path)

    def features():
        spool.forget()
        data = load_lesions(tmp_path / "points.csv")
        crops = LesionCropper(outline=True).transform(data.images)
        extractors = SizeExtractor(), ProfileExtractor(), RadiomicsExtractor(families="all")
        return data.messages, [each.transform(crops) for each in extractors]

    token = SPELLING.set(as_flag)
    shared = features()
    assert set(ready_helpers[1]) == {"_cut", "_outline", "profile_features", "of_patch"}
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    np.testing.assert_equal(shared, features())
    SPELLING.reset(token)


@pytest.mark.slow
def test_a_killed_helper_loses_nothing_and_an_error_is_raised_here(ready_helpers):
    pool, _ = ready_helpers
    with pytest.raises(ValueError, match="non-negative"):
        list(in_parallel(lambda seconds: in_a_process(time.sleep, seconds), [0.2, -1, 0, 0]))
    for process in pool._processes:
        process.terminate()
        process.join()
    assert list(in_parallel(lambda s: in_a_process(time.sleep, s), [0.05] * 4)) == [None] * 4


@pytest.mark.slow
def test_only_a_long_job_starts_helpers(monkeypatch):
    grown = []
    monkeypatch.setattr(helpers._Pool, "grow", lambda _, *arguments: grown.append(arguments))
    for seconds in (60, 0):
        monkeypatch.setattr(helpers, "_SECONDS_ALONE", seconds)
        assert not grown
        assert set(in_parallel(lambda _: in_a_process(os.getpid), range(8))) == {os.getpid()}
    assert set(grown) == {(4, os.getpid.__module__)}


@pytest.fixture
def decoded(monkeypatch):
    """How often each file's pixels were decoded."""
    counts = Counter()

    def counting(decode):
        def spy(self):
            counts[self._path.absolute()] += 1
            return decode(self)

        return spy

    monkeypatch.setattr(picture.Picture, "_pixels", counting(picture.Picture._pixels))
    monkeypatch.setattr(nifti.Nifti, "_stored", counting(nifti.Nifti._stored))
    return counts


@pytest.fixture
def slices(tmp_path):
    data = make_phantoms(12, 2, size=64)
    for row, (pixels, label) in enumerate(zip(data.images, data.labels, strict=True)):
        (folder := tmp_path / "slices" / label / data.groups[row]).mkdir(
            parents=True, exist_ok=True
        )
        cv2.imwrite(str(folder / f"{row}.png"), pixels)
    return tmp_path / "slices"


@pytest.mark.slow
@pytest.mark.parametrize("cached", [False, True])
def test_a_whole_run_decodes_and_segments_each_slice_once(
    cached, slices, decoded, tmp_path, monkeypatch
):
    segmented, compute = [], _segmenter._Finder._compute
    monkeypatch.setattr(
        _segmenter._Finder, "_compute", lambda *given: segmented.append(1) or compute(*given)
    )
    memory = tmp_path / "cache" if cached else None
    data = load_images(slices)
    model = make_model(data, backbones=[DCNNExtractor(epochs=1), "texture"], memory=memory)
    evaluate(model, data, n_folds=2, memory=memory, control_backbone=TextureExtractor())
    assert (len(decoded), set(decoded.values()), len(segmented)) == (24, {1}, 24)


@pytest.mark.slow
def test_a_whole_run_decodes_each_lesion_once(decoded, tmp_path):
    make_phantoms(12, 1, unit="lesion").save(tmp_path)
    data = load_lesions(tmp_path / "masks.csv")
    evaluate(make_model(data, backbones=["profile", "radiomics"]), data, n_folds=2)
    assert (len(decoded), set(decoded.values())) == (24, {1})


def test_paths_in_a_pipeline_are_decoded_once(slices, decoded):
    paths = np.array(sorted(slices.rglob("*.png")))
    model = make_pipeline(TextureExtractor("all"), KernelSVM())
    cross_val_score(model, paths, [path.parts[-3] for path in paths], cv=2)
    assert set(decoded.values()) == {1}


def test_a_changed_file_or_array_is_never_served_stale(tmp_path):
    array, path = np.zeros((1, 8, 8), np.uint8), tmp_path / "a.bmp"
    sources = as_images([path, *array])
    denoised = Denoiser().transform(sources)
    for level in (1, 2, 1):
        array[:] = level
        cv2.imwrite(str(path), array[0])
        os.utime(path, (level, level))
        for images in (sources, denoised, denoised.pinned()):
            assert [pixels.max() for pixels in images] == [level] * 2


def test_voxels_beside_their_header_are_never_served_stale(tmp_path):
    import SimpleITK

    SimpleITK.WriteImage(SimpleITK.Image(8, 8, 1, SimpleITK.sitkUInt8), tmp_path / "a.mhd")
    denoised = Denoiser().transform([tmp_path / "a.mhd"])
    for level in (1, 2):
        (tmp_path / "a.raw").write_bytes(bytes([level]) * 64)
        os.utime(tmp_path / "a.raw", (level, level))
        assert denoised[0].max() == level


def test_the_caller_may_change_what_it_was_given():
    images = LungSegmenter().transform(make_phantoms(1, 1, size=64).images)
    lesions = make_phantoms(1, 1, unit="lesion").images
    for each in (images, lesions):
        expected = each[0].copy()
        for _ in range(2):
            each[0][:] = 7
        np.testing.assert_array_equal(each[0], expected)


def test_a_full_spool_keeps_what_it_has_until_that_is_out_of_use(monkeypatch):
    monkeypatch.setattr(spool, "_MOST_BYTES", 2500)
    for key in range(9):
        spool.keep(key, bytes(1000))
    assert [key for key in range(9) if spool.recall(key)] == [0, 1, 2]
    monkeypatch.setattr(spool, "_DISUSE_SECONDS", -1)
    for key in (7, 8):
        spool.keep(key, bytes(1000))
    assert [key for key in range(9) if spool.recall(key)] == [8]


def test_volumes_are_decoded_side_by_side_and_each_once():
    together, calls, token = threading.Barrier(2, timeout=30), [], object()

    def part(task):
        def decode():
            calls.append(task[0])
            together.wait()
            return enumerate(task[0] * 2)

        return spool.spooled((token, task[0]), task[1], decode)

    assert list(in_parallel(part, [("a", 0), ("a", 1), ("b", 0), ("b", 1)])) == list("aabb")
    assert sorted(calls) == ["a", "b"]


@pytest.mark.parametrize("seed", range(20))
def test_quick_percentiles_are_exactly_those_of_numpy(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(0, 500, rng.integers(1, 40, 2)).round(seed % 4 * 4)
    percents = (0, 50, 100, *rng.uniform(0, 100, 5).tolist())
    np.testing.assert_array_equal(
        percentiles(values, percents), np.percentile(values, percents, -1)
    )
    assert median(values) == np.median(values)
