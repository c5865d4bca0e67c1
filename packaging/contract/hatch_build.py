"""Build the small distribution from the source files of the main one.

Symbolic links would also do this, but a checkout on Windows turns them into text files.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SHIPPED = [
    "mai_profile",
    "mb_profile",
    "receivers/__init__.py",
    "receivers/contract",
    "receivers/py.typed",
    "receivers/support/__init__.py",
    "receivers/support/text.py",
    "receivers/support/tokens.py",
]


class AddSources(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        is_sdist = (here / "PKG-INFO").exists()  # An sdist has its own copy of the files.
        source = here if is_sdist else here.parents[1]
        build_data["force_include"] |= {str(source / path): path for path in SHIPPED}
