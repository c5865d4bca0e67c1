"""SQL macros that read one cell of an export: its text, its id, its keyword or its time.

Trimming and rewriting text are slow, so each CASE tries the usual spelling first.
"""

import unicodedata
from string import ascii_lowercase

# DuckDB raises an error with these words for an id that `exact_id` cannot turn into text.
INEXACT_ID = "inexact id: "

_WIDE_LETTERS = "".join(
    unicodedata.lookup(f"FULLWIDTH LATIN SMALL LETTER {a}") for a in ascii_lowercase
)

# clean(text) removes surrounding spaces and invisible marks, and gives NULL if nothing is left.
# typed_word(text) also undoes full-width letters and a final full stop.
_TEXT = rf"""
CREATE MACRO is_visible(character) AS unicode(character) BETWEEN 33 AND 126;
CREATE MACRO clean(text) AS CASE
    WHEN is_visible(text) AND is_visible(text[-1]) THEN text
    ELSE nullif(regexp_replace(text, '^[\s\pZ\p{{Cf}}]+|[\s\pZ\p{{Cf}}]+$', '', 'g'), '')
END;
CREATE MACRO typed_word(text) AS
    rtrim(translate(lower(clean(text)), '{_WIDE_LETTERS}', '{ascii_lowercase}'), '.。');
"""

# pandas stores the id 42 as 42.0 if its column has an empty cell. That is exact up to 15 digits.
# For any other number we cannot know the id's text: the JSON number 63e5 arrives as 6300000.0.
_IDS = rf"""
CREATE MACRO exact_id(text, is_as_written) AS CASE
    WHEN text IS NULL OR regexp_full_match(text, '-?\d+') THEN text
    WHEN regexp_full_match(text, '-?\d{{1,15}}\.0+') AND is_as_written THEN split_part(text, '.', 1)
    ELSE error('{INEXACT_ID}' || text)
END;
"""

# This rewrites a time into one shape, for the formats below. For example,
# "Friday, May 29th, 2026 at 10:00:00.5 AM GMT+8" becomes "MAY 29 2026 10:00:00 AM +08".
_TIME_REWRITES = (
    (r"\b(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*[.,\s]*|\bAT\b|@", ""),
    (r"\b(JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)[A-Z]*\.?", r"\1"),
    (r"(\d)(ST|ND|RD|TH|T)", r"\1 "),
    (r"(:\d\d:\d\d)[.,]\d+", r"\1"),
    (r"([+-]\d\d:?\d\d) (\(.*\)|[A-Z]+)$", r"\1"),  # the name of a zone, after its offset
    (r"(UTC|GMT)([+-])(\d)\b", r"\20\3"),
    (r"(UTC|GMT)([+-])", r"\2"),
    (r"UTC|GMT|Z$", "+00"),
    (r"([AP])\.?M\.?", r" \1M"),
    (r"(:\d\d|[AP]M|\d{6})([+-])", r"\1 \2"),
    (r"(^\w+)[-/.](\w+)[-/.]", r"\1 \2 "),
    (r"[,年月日\s\pZ]+", " "),
)
_CLOCK = r" (\d\d?(:\d\d){0,2} [AP]M|\d\d?(:\d\d){1,2}|\d{6})\b"
_OFFSET = r" ([+-]\d\d(?::?\d\d)?)\b"
_REWRITTEN = "upper(clean(text))" + "".join(
    f".regexp_replace('{pattern}', '{replacement}', 'g')" for pattern, replacement in _TIME_REWRITES
)

# seconds(text) gives Unix time, or NULL if the text is not clearly one time. A time with no offset
# is in the connection's zone. DuckDB's cast alone would read 05/06/26 as a day in the year 5, and
# guess what CST means.
_TIMES = rf"""
CREATE MACRO is_iso(text) AS regexp_full_match(
    text, '\d{{4}}[-/]\d\d?[-/]\d\d?([T ]\d\d?:\d\d(:\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)*)?)?)?'
);
CREATE MACRO is_unix(text) AS regexp_full_match(text, '\d{{10}}(\d{{3}}){{0,3}}(\.\d+)?');
CREATE MACRO rewritten(text) AS trim({_REWRITTEN});

-- Each format that fails costs time, so the date and the clock are read apart.
CREATE MACRO iso_date(text) AS strftime(CASE
    WHEN regexp_matches(text, '[A-Z]') THEN try_strptime(text, ['%b %d %Y', '%d %b %Y', '%Y %b %d'])
    WHEN regexp_matches(text, '^(\d{{4}} |\d{{8}}$)')
        THEN try_strptime(text, ['%Y %m %d', '%Y%m%d'])
    -- 29/05/2026 is clear, because it has only one reading. 05/06/2026 has two.
    WHEN try_strptime(text, '%d %m %Y') != try_strptime(text, '%m %d %Y') THEN NULL
    ELSE try_strptime(text, ['%d %m %Y', '%m %d %Y'])
END, '%Y-%m-%d');
CREATE MACRO iso_clock(text) AS strftime(CASE
    WHEN text = '' THEN TIMESTAMP 'epoch'
    WHEN suffix(text, 'M') THEN try_strptime(text, ['%I:%M %p', '%I:%M:%S %p', '%I %p'])
    ELSE try_strptime(text, ['%H:%M:%S', '%H:%M', '%H%M%S'])
END, '%H:%M:%S');

-- A lambda computes its argument once, where a macro would repeat it for each use.
CREATE MACRO as_iso(text) AS [rewritten(text)]
    .list_transform(lambda shape: [
        trim(shape.regexp_replace('{_OFFSET}', '').regexp_replace('{_CLOCK}', '')),
        regexp_extract(shape, '{_CLOCK}', 1),
        regexp_extract(shape, '{_OFFSET}', 1)
    ])
    .list_transform(lambda part: iso_date(part[1]) || ' ' || iso_clock(part[2]) || part[3])
    .list_filter(lambda iso: iso >= '1000')[1];  -- A year of two digits is not clear.

CREATE MACRO seconds(text) AS CASE
    WHEN text IS NULL OR is_iso(text) THEN epoch(try_cast(text AS TIMESTAMPTZ))
    WHEN is_unix(clean(text)) THEN clean(text)[:10]::DOUBLE
    ELSE epoch(try_cast(as_iso(text) AS TIMESTAMPTZ))
END;
CREATE MACRO is_unreadable(text, seconds) AS CASE
    WHEN seconds IS NULL THEN coalesce(upper(clean(text)), 'NULL') NOT IN ('NULL', 'NAT', '\N')
    ELSE false
END;
CREATE MACRO has_offset(text) AS
    is_unix(clean(text)) OR regexp_matches(text, '(?i)\d[\s\pZ]*Z|UTC|GMT|:.*[+-]\d|T\d+[+-]');

-- This gives NULL if the answer depends on a zone that was not given. The time was then read as
-- UTC, and real zones lie between 14 hours ahead of UTC and 12 hours behind it.
CREATE MACRO is_between(text, seconds, is_zone_given, start, stop) AS CASE
    WHEN seconds IS NULL OR seconds + 12 * 3600 <= start OR seconds - 14 * 3600 >= stop THEN false
    WHEN is_zone_given OR has_offset(text) THEN start < seconds AND seconds < stop
    WHEN start < seconds - 14 * 3600 AND seconds + 12 * 3600 < stop THEN true
END;
"""

MACROS = _TEXT + _IDS + _TIMES
