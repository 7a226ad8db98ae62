"""A table's structure never depends on what its cells say."""

import numpy as np
import pandas as pd
import pytest

from featurekit.datasets import as_frame, read_features

# Each would pass for the name of a column, or for something that is no text.
WORDS = ["case", "Y", "y", "label", "patient", "id", "class", "path", "group", "fold", "diagnosis"]
WORDS += ["a;b", "a,b", "a\tb", "x|y", 'say "no"', "two\nlines", "f0", "smoker", "é", "# x"]


def test_a_row_that_holds_the_names_of_roles_is_no_header(tmp_path):
    rows = [f"0.{n},1.{n},2.{n},{'case' if n > 2 else 'control'},{'NY'[n % 2]}" for n in range(9)]
    (tmp_path / "t.csv").write_text("\n".join(["f0,f1,f2,label,smoker", *rows]))
    table = read_features(tmp_path / "t.csv")
    assert table.labels.tolist() == ["control"] * 3 + ["case"] * 6
    assert table.blocks[0].columns == ["f0", "f1", "f2"]


def outcome(source, **options):
    """What was read, or that it was refused."""
    try:
        table = read_features(source, **options)
    except ValueError:
        return "refused"
    groups = None if table.groups is None else table.groups.tolist()
    return table.labels.tolist(), groups, as_frame(table).round(9).fillna(-1).to_dict("list")


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow
def test_a_file_and_its_dataframe_read_alike_whatever_the_cells_hold(tmp_path, seed):
    rng, n = np.random.default_rng(seed), 12
    frame = pd.DataFrame(rng.normal(size=(n, rng.integers(1, 5))).round(4)).add_prefix("f")
    frame = frame.mask((rng.random(frame.shape) < 0.1) & (frame.columns != "f0"))
    frame["label"] = rng.choice(rng.choice(WORDS[:2] + WORDS[3:], 2, replace=False), n)
    for name in ["smoker", "remark", "ward"][: rng.integers(4)]:
        frame[name] = rng.choice(rng.choice(WORDS, 3), n)
    if seed % 2:
        frame["patient"] = np.repeat([f"{rng.choice(WORDS)} {at}" for at in range(n // 2)], 2)
    frame = frame[rng.permutation(frame.columns)]
    expected = outcome(frame)
    assert expected != "refused"

    separator = rng.choice(list(",;\t"))
    title = "Export of the study\n\n" if seed % 3 == 0 else ""
    (tmp_path / "t.csv").write_text(title + frame.to_csv(index=False, sep=separator), "utf-8")
    assert outcome(tmp_path / "t.csv") == expected
    frame.to_excel(tmp_path / "t.xlsx", index=False, startrow=seed % 3)
    assert outcome(tmp_path / "t.xlsx") == expected


def test_a_line_that_spans_the_table_above_its_header_is_passed_by_header_row(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("who,what,size\npatient,label,f\np,a,1.5\nq,b,2.5")
    with pytest.raises(ValueError, match="header_row"):
        read_features(path)
    for row in (2, {path: 2}):
        assert outcome(path, header_row=row) == (["a", "b"], ["p", "q"], {"f": [1.5, 2.5]})


@pytest.mark.parametrize(("decimal", "expected"), [(",", [1.2, 3]), (".", [1200, 3])])
def test_a_number_that_can_be_read_in_two_ways_takes_the_stated_mark(tmp_path, decimal, expected):
    (tmp_path / "t.csv").write_text("label;f\na;1,200\nb;3")
    with pytest.raises(ValueError, match="decimal="):
        read_features(tmp_path / "t.csv")
    assert outcome(tmp_path / "t.csv", decimal=decimal)[2] == {"f": expected}


def test_tables_without_a_usual_key_are_joined_by_the_stated_one():
    first = pd.DataFrame({"accession": ["a1", "a2"], "label": ["x", "y"], "f": [0.5, 1.5]})
    second = pd.DataFrame({"Accession": ["a2", "a1"], "age": [70, 50]})
    with pytest.raises(ValueError, match="on="):
        read_features(first, join=second)
    assert read_features(first, join=second, on="accession").rows["age"].tolist() == [50, 70]
    with pytest.raises(ValueError, match="acession"):
        read_features(first, join=second, on=["accession", "acession"])


@pytest.mark.parametrize("seed", range(10))
def test_patients_under_any_other_name_stop_the_run(seed):
    rng = np.random.default_rng(seed)
    owners = np.r_[np.arange(rng.integers(5, 40)), rng.integers(5, size=rng.integers(1, 60))]
    ids = rng.permutation(1000)[owners]
    frame = pd.DataFrame({"nr": ids if seed % 2 else [f"x{each}y" for each in ids]})
    frame = frame.assign(label=rng.integers(2, size=len(ids)), f=rng.normal(size=len(ids)))
    with pytest.raises(ValueError, match=r"'nr'.*group="):
        read_features(frame)
    assert len(set(read_features(frame, group="nr").groups)) == len(set(owners))
