"""receivers spec"""

from typing import TextIO

import click


@click.command()
@click.option("--output", type=click.File("w", "utf-8"), default="-", help="A file to write.")
def spec(output: TextIO) -> None:
    """Write the contract by example, as Markdown with Mermaid."""
    from receivers.app import spec_content
    from receivers.spec.document import markdown

    output.write(markdown(spec_content()))
