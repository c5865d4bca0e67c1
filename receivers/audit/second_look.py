"""Tell a lasting finding from one that a healthy system shows for a moment.

A run is opened just before its task exists, a result arrives just before its task ends, and a
notice arrives just after. So live sources are read twice, and a finding must be in both readings.
"""

import time

from receivers.audit.result import Audit
from receivers.support.text import counted

WAIT = 10  # Seconds between the two readings.
OLD = 60  # Seconds after which a finding needs no second reading, if its own times show its age.


def is_needed(first: Audit) -> bool:
    [count] = first.engine.one("SELECT count(*) FROM findings WHERE NOT is_old")
    return bool(count)


def prepare(first: Audit) -> float:
    """Remember the findings, forget the rest, and wait. Returns the seconds waited."""
    engine = first.engine
    tables = engine.all("SHOW TABLES")
    engine.all("CREATE TABLE first_look AS SELECT finding, source, id FROM findings")
    for [table] in tables:
        engine.all(f"DROP TABLE {table}")
    seconds = WAIT + first.lag  # A standby shows each change that much later.
    engine.progress(f"Waiting {seconds:.0f} s, to see whether the recent findings last")
    time.sleep(seconds)
    return seconds


def keep_lasting(second: Audit, waited: float) -> None:
    [new] = second.engine.one(
        """
        DELETE FROM findings WHERE NOT is_old AND rowid NOT IN (
            SELECT findings.rowid FROM findings JOIN first_look USING (finding, source, id)
        )"""
    )
    [gone] = second.engine.one(
        "SELECT count(*) FROM first_look ANTI JOIN findings USING (finding, source, id)"
    )
    second.transient = gone + new
    second.notes.append(f"Read the sources again after {waited:.0f} s.")
    if count := second.transient:
        second.notes.append(f"Left out {counted(count, 'finding')} that only one reading had.")
