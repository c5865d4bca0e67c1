"""Refuse a CSV file in which stray quotes hide rows.

Many tools write no quotes of their own. If one cell of such a file starts with a quote, and a later
one ends with a quote, the rows between them read as a part of one valid cell.
"""

import csv
from collections.abc import Iterator
from pathlib import Path

from receivers.audit.engine import Engine
from receivers.audit.exports import TASKS, AuditError
from receivers.audit.renames import Names, fold_value

Lines = tuple[int, int]  # the numbers of a record's first and last lines


def check(
    engine: Engine, file: Path, label: str, header: list[str], delimiter: str, names: Names
) -> None:
    suspects: dict[str, Lines] = {}  # each cell of a hidden row, and its record's lines
    for row, lines in _hidden_rows(file, header, delimiter, names):
        for cell in row:
            suspects.setdefault(cell, lines)
    found = list(suspects)
    if found and names.export == TASKS:
        # A summary may well quote a table. That changes no finding unless a run has such a task.
        matches = engine.all("SELECT task_id FROM runs WHERE task_id IN $cells", cells=found)
        found = [task_id for [task_id] in matches]
    if found:
        opens, closes = min(suspects[cell] for cell in found)
        raise AuditError(
            f"{label} has a quote that opens on line {opens} and closes on line {closes}, and "
            "those lines look like separate rows. Export it without its free text, or as JSON."
        )


def _records_of_several_lines(file: Path, delimiter: str) -> Iterator[tuple[list[str], Lines]]:
    with file.open(encoding="utf-8-sig", errors="replace") as opened:
        reader, start = csv.reader(opened, delimiter=delimiter, skipinitialspace=True), 1
        for cells in reader:
            if reader.line_num > start:
                yield cells, (start, reader.line_num)
            start = reader.line_num + 1


def _hidden_rows(
    file: Path, header: list[str], delimiter: str, names: Names
) -> Iterator[tuple[list[str], Lines]]:
    """The quoted lines that would be rows of their own, if the quotes were plain characters."""
    export, places = names.export, names.places(header)
    [id_place], [value_place] = places[export.id_column], places[export.value_column]

    def is_row(cells: list[str], quoted: range) -> bool:
        values = [place for place in quoted if fold_value(cells[place]) in names.values]
        words = sum(len(cell.split()) == 1 for cell in cells)
        # A row with too many or too few cells may have its value in any place.
        if values and words >= len(export.required):
            return True
        if value_place not in quoted or id_place >= len(cells) or not cells[id_place].strip():
            return False
        if delimiter == "\t":  # Ordinary text seldom has tabs between its words.
            return bool(cells[value_place].strip())
        # Prose has a space after each comma. Without one, even an unknown value counts.
        is_prose = " " in cells[id_place] + cells[value_place]
        return len(cells) >= len(header) and (value_place in values or not is_prose)

    for record, lines in _records_of_several_lines(file, delimiter):
        for cells, quoted in _quoted_lines(record, delimiter, value_place):
            if is_row(cells, quoted):
                yield [cell.strip() for cell in cells], lines


def _quoted_lines(
    record: list[str], delimiter: str, value_place: int
) -> Iterator[tuple[list[str], range]]:
    """Split each line of a quoted cell, except the line that has the record's own value.

    The range has the places of the new cells, which lie between the two quotes.
    """
    for place, cell in enumerate(record):
        if "\n" not in cell or delimiter not in cell:
            continue
        first, *middle, last = (line.split(delimiter) for line in cell.split("\n"))
        lines = [(line, range(len(line))) for line in middle if len(line) > 1]
        if place < value_place:
            lines.append((record[:place] + first, range(place + 1, place + len(first))))
        else:
            # A row that is too short may have the closing quote right after its value.
            ends_with_value = len(last) - 1 == value_place > 0
            lines.append((last + record[place + 1 :], range(len(last) - 1 + ends_with_value)))
        for cells, quoted in lines:
            yield [each.replace('"', "") for each in cells], quoted
