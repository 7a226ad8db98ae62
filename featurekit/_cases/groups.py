"""The groups that no split may divide."""

import logging

from featurekit._cases.cases import Cases, with_groups
from featurekit._cases.sites import check_ids_across_sites
from featurekit._core.cache import Memory
from featurekit._core.grouping import numbered
from featurekit._core.messages import collecting
from featurekit._core.text import counted


def settle_groups(cases: Cases, memory: Memory) -> Cases:
    """The cases with their groups settled, under nobody's name."""
    with collecting(quiet=False) as messages:
        check_ids_across_sites(cases)
    cases = with_groups(cases, memory).telling(messages)
    if cases.schema.holds_names:
        cases = cases.assign(group=numbered(cases.groups))
    rows, groups = counted(len(cases), cases.unit), counted(len(set(cases.groups)), "group")
    logging.getLogger("featurekit").info("%s in %s (%s)", rows, groups, cases.group_source)
    return cases
