"""Tables as people save them: the files, and what their cells hold."""

from featurekit.tables._cells import (
    NUMBER,
    as_categories,
    as_measurements,
    as_numbers,
    as_text,
    as_typed,
    as_variable,
    is_empty,
    stray_text,
)
from featurekit.tables._files import (
    Given,
    NameTest,
    Source,
    Tables,
    as_source,
    as_sources,
    is_table,
    read_csv,
    read_table,
    title_of,
    write_csv,
)

__all__ = [
    "NUMBER",
    "Given",
    "NameTest",
    "Source",
    "Tables",
    "as_categories",
    "as_measurements",
    "as_numbers",
    "as_source",
    "as_sources",
    "as_text",
    "as_typed",
    "as_variable",
    "is_empty",
    "is_table",
    "read_csv",
    "read_table",
    "stray_text",
    "title_of",
    "write_csv",
]
