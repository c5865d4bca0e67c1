"""SQL macros that read one cell of an export: its text, its numeric id or its time.

Trimming and rewriting text are slow, so each CASE tries the usual spelling first.
"""

# DuckDB raises an error with these words for an id that `exact_id` cannot turn into text.
INEXACT_ID = "inexact id: "

# clean(text) removes surrounding spaces and invisible marks, and gives NULL if nothing is left.
_TEXT = r"""
CREATE MACRO is_visible(character) AS ascii(character) BETWEEN 33 AND 126;
CREATE MACRO clean(text) AS CASE
    WHEN is_visible(text) AND is_visible(text[-1]) THEN text
    ELSE nullif(regexp_replace(text, '^[\s\pZ\p{Cf}]+|[\s\pZ\p{Cf}]+$', '', 'g'), '')
END;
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

# seconds(text) gives Unix time, or NULL if the text is not clearly one instant.
# DuckDB's cast alone would read 05/06/26 as a day in the year 5, and guess what CST means.
_TIMES = r"""
CREATE MACRO is_iso(text) AS regexp_full_match(
    text, '\d{4}[-/]\d\d?[-/]\d\d?([T ]\d\d?:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?'
);
CREATE MACRO as_iso(text) AS
    regexp_replace(replace(upper(clean(text)), ',', '.'), ' ?(UTC|GMT)$| ([+-])', '\2', 'g');
CREATE MACRO is_unix(text) AS regexp_full_match(text, '\d{10}(\d{3}){0,3}(\.\d+)?');

CREATE MACRO seconds(text) AS CASE
    WHEN text IS NULL OR is_iso(text) THEN epoch(try_cast(text AS TIMESTAMPTZ))
    WHEN is_unix(clean(text)) THEN clean(text)[:10]::DOUBLE
    WHEN is_iso(as_iso(text)) THEN epoch(try_cast(as_iso(text) AS TIMESTAMPTZ))
    ELSE epoch(try_strptime(clean(text), ['%Y%m%dT%H%M%SZ', '%a, %d %b %Y %H:%M:%S GMT']))
END;
CREATE MACRO is_unreadable(text, seconds) AS CASE
    WHEN seconds IS NULL THEN coalesce(upper(clean(text)), 'NULL') NOT IN ('NULL', '\N')
    ELSE false
END;
"""

MACROS = _TEXT + _IDS + _TIMES
