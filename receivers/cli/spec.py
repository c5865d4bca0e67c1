"""receivers spec"""

from typing import TextIO

import click

from receivers.cli import options
from receivers.profiles import Profiles


@click.command()
@click.option("--output", type=click.File("w", "utf-8"), default="-", help="A file to write.")
@options.config
def spec(output: TextIO, config: Profiles) -> None:
    """Write the contract by example, as Markdown with Mermaid."""
    from receivers.standin.app import spec_content
    from receivers.standin.spec.document import markdown

    output.write(markdown(spec_content(config)))
