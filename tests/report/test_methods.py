"""The methods paragraph is for a paper."""

from featurekit._core.text import counted
from featurekit.datasets._scans.scan import offset_note
from featurekit.report._methods import _inputs


def test_it_states_what_was_assumed_and_gives_no_advice():
    stated = [f"For {counted(2, 'lesion')} it was assumed that pixels are 1 mm.", offset_note(1024)]
    notes = [stated[0], f"{stated[1]} See rows 2, 3.", "The column 'a' goes unused."]
    assert _inputs({"diameters": {"mask": 2}, "assumed": notes, "clinical": []})[1:] == stated
