"""Turn an error from reading an export into a message that names the file and the cause."""

import errno
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from receivers.audit.cells import INEXACT_ID
from receivers.audit.engine import first_line
from receivers.audit.exports import AuditError
from receivers.audit.formats import MAX_ROW_BYTES
from receivers.support.text import quote

NOT_UTF8 = "is not UTF-8 text. Save it as CSV in UTF-8, or use JSON or Parquet"
_CSV_MISTAKES = {
    r"Expected Number of Columns: (\d+) Found: (\d+)": "does not have the {0} fields of the "
    "header. Put quotes around a value that contains the separator, and remove any footer",
    "unterminated quote": 'has a quote that is not closed. Inside quotes, write " as ""',
    "Invalid unicode": NOT_UTF8,
    "Maximum line size": f"is over the limit of {MAX_ROW_BYTES:,} bytes, or has an unclosed quote",
}


@contextmanager
def explained(label: str, file: Path) -> Iterator[None]:
    """`label` is the user's name for the export, and `file` is our link to it or copy of it."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise AuditError(f"{label} is a gzip file that is damaged or cut short.") from None
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise  # the temporary folder is full, and the engine says so
        raise AuditError(f"{label} cannot be read: {error.strerror}.") from None
    except (duckdb.IOException, duckdb.OutOfMemoryException):
        raise  # these too are about the temporary folder
    except duckdb.Error as error:
        raise AuditError(_cause(label, str(error).replace(str(file), label))) from None


def _cause(label: str, message: str) -> str:
    if row := re.search(r"CSV Error on Line: (\d+)\nOriginal Line: \n*(.*)", message):
        for pattern, cause in _CSV_MISTAKES.items():
            if found := re.search(pattern, message):
                place = f"{label}: row {row[1]} ({quote(row[2], 80)})"
                return f"{place} {cause.format(*found.groups())}."
    if INEXACT_ID in message:
        id = quote(message.partition(INEXACT_ID)[2], 80)
        return (
            f"{label} has an id that is neither text nor an exact whole number. "
            f"It reads as {id}. Export the ids as text."
        )
    if "maximum_object_size" in message:
        return (
            f"{label} has a JSON object that is over the limit of 16 MB. If it holds the list of "
            "rows, save that list alone, or write one row on each line."
        )
    if record := re.search(r"Malformed JSON .* in (?:record/value|line) (\d+): ([^.]*)", message):
        return f"{label} is not valid JSON, near record {record[1]}: {record[2]}."
    return f"{label} cannot be read, and may be damaged. DuckDB says: {first_line(message)}."
