"""The site that ``make docs`` builds from the repository's Markdown and the docstrings.

The pages hold no Sphinx markup, so that they read as well without the site. Its contents are
therefore taken from their links: the README lists the manual, and api.md the reference.
"""

import configparser
import importlib
import re
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging

import featurekit

project = "featurekit"
release = featurekit.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs", "docs/**"]

myst_heading_anchors = 4
highlight_language = "text"
default_role = "py:obj"
autodoc_inherit_docstrings = False  # scikit-learn's refer to its own site.
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_member_order = "groupwise"
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False  # It would split "a, b : int" into two entries with one text.
strip_signature_backslash = True  # Or the underscore of classes_ would make it a link.
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"featurekit {release}"
html_copy_source = False
html_show_copyright = False

# For each page that lists others, the text after which it does.
_LISTS = {"README": "\n## Manual\n", "docs/api": "\n## Modules\n"}


def add_contents(app: Sphinx, page: str, source: list[str]) -> None:
    """Make the links in a page's list its table of contents. A page in no list is an error."""
    if page in _LISTS:
        _, listing = source[0].split(_LISTS[page])
        ending = "md" if page == root_doc else "rst"
        links = dict.fromkeys(re.findall(rf"\]\(([\w/-]+)\.{ending}\)", listing))
        source[0] += "\n".join(["", "```{toctree}", ":hidden:", *links, "```", ""])


def skip_routing(app: Sphinx, what: str, name: str, *_: Any) -> bool | None:
    """Leave out the methods that scikit-learn generates for metadata routing."""
    return True if re.fullmatch(r"set_\w+_request", name) else None


def check_names(app: Sphinx, env: BuildEnvironment) -> None:
    """Warn of each name in a public package's ``__all__`` that the reference does not have."""
    setup = configparser.ConfigParser()
    setup.read(Path(app.srcdir, "setup.cfg"))
    documented = {name for name, entry in env.domains["py"].objects.items() if not entry.aliased}
    for package in setup["options"]["packages"].split():
        if "._" not in package:
            for name in getattr(importlib.import_module(package), "__all__", ()):
                if f"{package}.{name}" not in documented:
                    logging.getLogger(__name__).warning(
                        "%s.%s is missing from docs/reference/", package, name
                    )


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_contents)
    app.connect("autodoc-skip-member", skip_routing)
    app.connect("env-check-consistency", check_names)
