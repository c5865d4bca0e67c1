import gzip
import json

import duckdb
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from receivers.audit.exports import AuditError

RUNS = "id,task_id,status\nr1,63e5,open\nr2,00042,failed\nr3,t3,done\n"
FOUND = [("left_open", "r1", "63e5"), ("wrongly_failed", "r2", "00042"), ("closed_early", "r3", "t3")]  # fmt: skip
CSV = "task_id,state,summary\n63e5,failed,boom\n00042,done,\nt3,running,\n"
ROWS = [
    {"task_id": "00042", "state": "done"},
    {"task_id": "t3", "state": "running", "other": {"nested": [1]}},
    {"state": "failed", "task_id": "63e5", "summary": "boom"},
]
JSON = json.dumps(ROWS, indent=2)
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
BOM = "\ufeff"

SAVED = {
    "semicolons": CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", "|"),
    "Excel": BOM + "sep=;\r\n" + CSV.replace(",", ";").replace("\n", "\r\n") + ";;\r\n;;\r\n",
    "byte order mark": BOM + CSV.replace("task_id", '"task_id"'),
    "CR": CSV.replace("\n", "\r"),
    "mixed line ends": CSV.replace("\n", "\r\n", 2),
    "quoted line breaks": CSV.replace("done,", 'done,"a, ""b""\r\n\nt9,done,"'),
    "title": '[Export] Tasks, by state\n"two\nlines",,\n\n' + CSV,
    "empty rows": "\n" + CSV.replace("\n", "\n\n  \n,\n,,\n"),
    "spaces and case": CSV.replace("task_id,state", "TASK ID, State ").replace("63e5,failed", "\t63e5\u00a0\u200b, FAILED "),
    "other columns": "x,state,,taskId,summary\n1,failed,,63e5,boom\n2,done,,00042,\n3,running,,t3,",
    "two files joined": CSV.replace("t3,", BOM + "task_id,state,summary\nt3,"),
    "typed by hand": CSV.replace("failed", "\uff26\uff41\uff49\uff4c\uff45\uff44").replace("done", "Done."),
    "code fence": f"```csv\n{CSV}```\n",
    "gzip": gzip.compress(CSV.encode()),
    "JSON": JSON,
    "JSON from Windows": BOM + JSON.replace("\n", "\r\n").replace("task_id", "Task ID"),
    "JSON under a key": json.dumps({"tasks": ROWS}),
    "JSON pages of an API": '{"data": []}' + json.dumps({"data": ROWS[:1]}) + json.dumps({"data": ROWS[1:]}),
    "JSON under the query": json.dumps({'select * from "a/b" where next ~ 1': ROWS}),
    "JSON deep in a reply": json.dumps({"data": {"all": ROWS}}),
    "mongoexport": LINES.replace('"task_id": "63e5"', '"_id": {"$oid": "63e5"}').replace("task_id", "_id"),
    "JSON with empty rows": json.dumps([{"task_id": " ", "state": None}, None, *ROWS]),
    "JSON Lines": LINES,
    "JSON Lines from Windows": BOM + LINES.replace("\n", "\r\n\r\n") + "{}",
    "gzipped JSON Lines": gzip.compress(LINES.encode()),
}  # fmt: skip


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(audit, name):
    result = audit(SAVED[name], RUNS)
    assert (result.found, result.tasks, result.findings[0].summary) == (FOUND, 3, "boom")
    assert ("Skipped" in result.text) == (name in ("title", "Excel"))


def test_parquet_with_typed_columns_gzipped_or_not(audit, refusal, tmp_path):
    file = tmp_path / "typed.parquet"
    duckdb.execute(
        """COPY (SELECT [1] AS other, 42 AS "Task ID", 'failed'::BLOB AS state,
        TIMESTAMPTZ '2026-05-29 18:00:00+08' AS ended_at) TO ?""",
        [str(file)],
    )
    for tasks in (file, gzip.compress(file.read_bytes())):
        [finding] = audit(tasks, '{"id": 7, "task_id": 42, "status": "open"}').findings
        assert finding[:6] == ("left_open", "7", "42", "failed", "open", "2026-05-29T10:00:00Z")
    assert "tasks cannot be read" in refusal(file.read_bytes()[:-20])


def numeric_id(tmp_path, format, id):
    if format == "JSON":
        return f'{{"task_id": {id}, "state": "failed"}}'
    file = tmp_path / "ids.parquet"
    duckdb.execute(f"COPY (SELECT {id}::{format} AS task_id, 'failed' AS state) TO ?", [str(file)])
    return file


@pytest.mark.parametrize(
    ("format", "id", "text"),
    [
        ("JSON", "42.0", "42"),
        ("JSON", '"42.0"', "42.0"),
        ("JSON", "12345678901234567890123", "12345678901234567890123"),
        ("DOUBLE", "123456789012345", "123456789012345"),
        ("DECIMAL(10, 2)", "42", "42"),
    ],
)
def test_a_whole_number_matches_the_same_id_in_text(audit, tmp_path, format, id, text):
    result = audit(numeric_id(tmp_path, format, id), f"id,task_id,status\nr1,{text},open\n")
    assert result.found == [("left_open", "r1", text)]


@pytest.mark.parametrize(
    ("format", "id"),
    [
        ("JSON", "63e5"),
        ("JSON", "1.50"),
        ("JSON", '{"oid": "63e5"}'),
        ("DOUBLE", "9007199254740993"),
        ("FLOAT", "16777217"),
    ],
)
def test_an_id_whose_text_is_unknown_is_refused(refusal, tmp_path, format, id):
    assert "Export the ids as text" in refusal(numeric_id(tmp_path, format, id), RUNS)


def test_half_an_emoji_in_a_summary_does_not_stop_the_audit(audit):
    row = {"task_id": "63e5", "state": "failed", "summary": "\\ud83d 😀 \ud83d"}
    assert audit(json.dumps(row), RUNS).findings[0].summary == "\\ud83d 😀 \ufffd"


def test_a_file_name_is_neither_sql_nor_a_pattern(audit, tmp_path):
    (folder := tmp_path / "state=done").mkdir()
    (folder / "it's 1.csv").write_text("task_id,state\n63e5,done\n")
    (file := folder / "it's [1]*.csv").write_text("A title\n" + CSV)
    assert audit(file, RUNS).found == FOUND
    assert file.read_text() == "A title\n" + CSV


def test_a_broken_row_far_into_the_file_is_not_skipped(refusal):
    rows = "".join(f"t{number},done\n" for number in range(50_000))
    assert "row 50002 does not have" in refusal(f"task_id,state\n{rows}t1,done,x\n")


@pytest.mark.parametrize("ending", ["", "t,done,x"])
def test_a_large_file_whose_summaries_look_like_rows(audit, ending):
    summary = f"t,done,{'x' * 90}\n" * 100 + ending
    rows = "".join(f'n{number},done,"{summary}"\n' for number in range(1000))
    result = audit(CSV + rows, RUNS)
    assert (result.found, result.tasks) == (FOUND, 1003)


BROKEN = {
    "is empty": b" \n",
    "row 3 does not have the 3 fields": CSV.replace("done,", "done"),
    "row 2 does not have the 3 fields": CSV.replace("boom", "bo,om"),
    "quote that is not closed": CSV.replace("boom", '"boom'),
    "row 5 has a quote": CSV + 't4,failed,"cut',
    "UTF-16": CSV.encode("utf-16"),
    ".xlsx": b"PK\x03\x04\x14\x00\x06\x00",
    "is not UTF-8": CSV.replace("boom", "é").encode("latin-1"),
    "over the limit of 2,000,000 bytes": CSV.replace("boom", "x" * 2_100_000),
    "damaged or cut short": gzip.compress(CSV.encode())[:-9],
    "data above its header": "t0,failed,\n" + CSV,
    "Is it cut short?": JSON[: JSON.index("},") + 2],
    "is not valid JSON, near record": LINES[:-9],
    "is not valid JSON": JSON + JSON,
    "more than one column for state": LINES
    + '{"task_id": "t4", "state": "done", "state": "failed"}',
    'It reads as "6300000.0"': '{"tasks": [{"task_id": 63e5, "state": "failed"}]}',
    "more than one list of tasks": json.dumps({"tasks": ROWS[:1], "archived": ROWS[1:]}),
    'the key "tasks" twice': f'{{"tasks": {JSON}, "tasks": {JSON}}}',
    "lacks the list": json.dumps({"tasks": ROWS}) + '\n{"error": "timeout"}',
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(refusal, tmp_path, words):
    message = refusal(BROKEN[words], RUNS)
    assert words in message and message.startswith(str(tmp_path / "tasks"))
    assert "\n" not in message and "receivers-audit-" not in message


@pytest.mark.parametrize(
    ("key", "pages"),
    [
        ("tasks", [{"tasks": ROWS, "eof": False}]),
        ("tasks", [{"tasks": ROWS, "task_id": "the export's own", "state": "done"}]),
        ("tasks", [{"tasks": ROWS[:2]}, {"tasks": ROWS[2:], "pagination_token": "abc"}]),
        ("data.all", [{"data": {"all": ROWS}, "columns": [{"name": "state"}]}]),
        ("data.hydra.member", [{"data": {"retry_count": 3, "hydra.member": ROWS}}]),
    ],
)
def test_a_list_beside_any_other_key_is_read_only_once_it_is_named(audit, refusal, key, pages):
    text = "\n".join(map(json.dumps, pages))
    assert refusal(text, RUNS, rows_at=["other"]).endswith(f"add --rows-at {key}.")
    assert audit(text, RUNS, rows_at=[key]).found == FOUND


def test_one_file_may_hold_both_sides_and_a_row_may_hold_a_list(audit):
    runs = [{"id": "r1", "task_id": "63e5", "status": "open"}]
    both = json.dumps({"tasks": ROWS, "archived": ROWS, "runs": runs})
    assert audit(both, both, rows_at=["tasks", "runs"]).found == FOUND[:1]
    nested = json.dumps([row | {"subtasks": ROWS[:1]} for row in ROWS])
    assert audit(nested, json.dumps(runs[0] | {"events": [{"id": 1}]})).found == FOUND[:1]


def test_mongodbs_typed_values_and_its_id_beside_ours(audit):
    run = {"_id": {"$oid": "6650aa"}, "id": {"$numberLong": "7"}, "task_id": "t3", "status": "open"}
    dates = [{"$date": "2020-05-29T10:00:00Z"}, {"$date": {"$numberLong": "1590746400000"}}]
    for date in dates:
        assert audit(CSV, json.dumps(run | {"created_at": date})).found == [("stuck", "7", "t3")]


@pytest.mark.parametrize(
    ("side", "text"),
    [
        ("runs", 'id,task_id,status,title\nr1,t3,done,"open\nr2,63e5,open,x\nr3,t3,done,27"\n'),
        ("runs", 'id\ttask_id\tstatus\ttitle\nr1\tt3\tdone\t"open\nr2\t63e5\twaiting\t27"'),
        ("runs", 'title;id;task_id;status\r\n"open;r1;63e5;open\r\n27";r2;t3;done\r\n'),
        ("tasks", 'task_id|summary|state\n63e5|"open|failed\nother|27"|running\n'),
        ("tasks", 'task_id,summary,state\n63e5,"open,failed\nother,27",running\n'),
        ("runs", 'id,task_id,status,title\nr1,t3,done,"open\nr2,63e5,waiting,27"\n'),
        ("runs", 'id,task_id,status,title\nr1,t3,done,"open\nr2,63e5,,27"\n'),
        # In these, the hidden row also has too few or too many cells.
        ("runs", 'id,task_id,status,title\nr1,t3,done,"open\nr2,63e5,open"\n'),
        ("tasks", 'task_id,state,summary\nt3,done,"open\n63e5,failed"\n'),
        ("runs", 'id,task_id,status,title\nr1,t3,done,"open\nr2,63e5,open\nr3,t3,done,27"\n'),
        ("runs", 'id,title,task_id,status\nr1,"a, b,63e5,open\nr3,27",t3,done\n'),
        ("runs", 'id;title;task_id;status\nr1;"a;63e5;open\nr2;63e5;open\nr3;a;27";t3;done\n'),
        ("runs", 'id\ttask_id\tstatus\ttitle\nr1\tt3\tdone\t"a\nr2\t63e5\twaiting\nb"\n'),
        ("tasks", 'task_id,state,summary\nt3,done,"open\n63e5,failed\nt4,done,27"\n'),
    ],
)
def test_stray_quotes_never_hide_a_row(refusal, side, text):
    assert "quote that opens on line 2" in refusal(**{"tasks": CSV, "runs": RUNS, side: text})


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    delimiter=st.sampled_from(",;\t|"),
    place=st.integers(0, 3),
    title=st.lists(st.sampled_from(["", "a b", "x"]), max_size=3),
)
def test_no_shape_of_a_row_between_stray_quotes_is_clean(audit, delimiter, place, title):
    rows = [["id", "task_id", "status"], *([f"r{n}", "t3", "open"] for n in range(3))]
    rows[2][1] = "63e5"
    for row, cells in zip(rows, [["title"], ['"one'], title, ['27"']], strict=True):
        row[place:place] = cells
    with pytest.raises(AuditError, match="quote"):
        audit(CSV, "\n".join(map(delimiter.join, rows)))


@pytest.mark.parametrize(
    "runs",
    [
        'id,task_id,status,title\nr1,63e5,open,"done\nWe fetch, then we parse, done\nfailed"',
        'id,task_id,status,title\nr1,63e5,open,"Colours:\nred, green, blue, white"',
        'id,title,task_id,status\nr1,"done, thanks\nIt failed, twice",63e5,open',
        'id\tstatus\ttitle\ttask_id\tstep\tuser\nr1\topen\t"two\nlines"\t63e5\tdone\tme',
    ],
)
def test_prose_in_a_quoted_cell_is_no_row(audit, runs):
    assert audit(CSV, runs).found == FOUND[:1]


def test_a_properly_quoted_stack_trace_in_a_tsv_is_one_cell(audit):
    trace = "Error\n\tat one\n\t\tat two"
    tasks = CSV.replace(",", "\t").replace("boom", f'"{trace}"')
    assert audit(tasks, RUNS).findings[0].summary == trace


@pytest.mark.parametrize(
    "text",
    [
        "{header}{row},extra\n",
        '{header}{row},"open\n',
        "{row}\n{header}{row}\n",
        "{row}\n",
        "{header}63e5,s3cret-t0ken,failed,http://127.0.0.1/s3cret\n",
    ],
)
def test_no_error_shows_a_url_or_a_token(refusal, text):
    header = "task_id,state,callback_token,callback_url\n"
    row = "63e5,failed,s3cret-t0ken,http://127.0.0.1/s3cret"
    assert "s3cret" not in refusal(text.format(header=header, row=row), RUNS)


def test_a_huge_last_row_is_not_dropped(refusal):
    assert "over the limit" in refusal(CSV + "t4,failed," + "x" * 33_000_000, RUNS)


def test_a_huge_json_object_is_refused_with_advice(refusal):
    assert "save that list alone" in refusal(f'{{"tasks": ["{"x" * 34_000_000}"]}}', RUNS)


def test_a_missing_file_and_a_folder_are_named(refusal, tmp_path):
    assert "nowhere.csv cannot be read: No such file" in refusal(tmp_path / "nowhere.csv")
    assert "Is a directory" in refusal(tmp_path)
