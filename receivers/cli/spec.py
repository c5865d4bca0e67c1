"""receivers spec"""

from typing import TextIO

import click

from receivers.cli import options
from receivers.profiles import Profiles


@click.command()
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Write the rule tables and test vectors as JSON, for a port to another language.",
)
@click.option("--output", type=click.File("w", "utf-8"), default="-", help="A file to write.")
@options.config
def spec(as_json: bool, output: TextIO, config: Profiles) -> None:
    """Write the contract by example, as Markdown with Mermaid, or as JSON."""
    if as_json:
        from receivers.contract import export, jsontext

        output.write(jsontext.dumps(export.document(config), indent=2) + "\n")
    else:
        from receivers.standin.app import spec_content
        from receivers.standin.spec.document import markdown

        output.write(markdown(spec_content(config)))
