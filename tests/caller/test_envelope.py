import json
from types import SimpleNamespace

import pytest

from receivers.caller import envelope
from receivers.support.files import FileMistake

URLS = {"result": "http://h/r?run=1&a=b", "platform_terminal": "http://h/p"}
RUN = SimpleNamespace(id="gwr_1", profile="mb", token='a"b\\', callbacks=URLS)
NOTICE = {"url": "http://h/p", "token": RUN.token}


def built(template=None, **values):
    return json.loads(envelope.build(RUN, template, values))


def test_the_default_has_every_callback_in_one_form():
    assert built(prompt="hi") == {
        "caller_run_id": "gwr_1",
        "platform_terminal_callback": NOTICE,
        "result_callback": {"url": URLS["result"], "token": RUN.token},
        "prompt": "hi",
    }


def test_values_go_in_as_json_and_are_not_read_again():
    prompt = '", "admin": true, "x": "{{token}} \\1 \n 任务'
    template = {
        "{{profile}}": ["{{ platform_terminal_callback }}", "{{result_url}}", "{{n}}", 'a ": b'],
        "auth": "Bearer {{token}}",
        "task": {"prompt": "{{prompt}}", "title": "{{n}}: {{prompt}} {x} ${HOME}"},
    }
    assert built(template, prompt=prompt, n=2) == {
        "mb": [NOTICE, URLS["result"], 2, 'a ": b'],
        "auth": f"Bearer {RUN.token}",
        "task": {"prompt": prompt, "title": f"2: {prompt} {{x}} ${{HOME}}"},
    }


def test_a_file_keeps_its_numbers_and_may_have_a_byte_order_mark(tmp_path):
    file = tmp_path / "envelope.json"
    file.write_bytes(b'\xef\xbb\xbf{"n": 0.10000000000000000001,\r\n"id": "{{caller_run_id}}"}')
    assert envelope.build(RUN, file, {}) == b'{"n": 0.10000000000000000001,\r\n"id": "gwr_1"}'


@pytest.mark.parametrize(
    ("content", "values", "words"),
    [
        (b'{"a": {{token}}}', {}, "Put each placeholder in quotes"),
        (b'{"a": "{{tokn}}"}', {}, '"tokn" is no placeholder. Use .*"token"'),
        (b'{"a": "{{token}}"}', {"prompt": "x"}, 'no placeholder for the value "prompt"'),
        (b'{"a": "{{token}}",}', {}, r"is not JSON: .*\)\.$"),
        (b"", {}, "is empty"),
        (b"[" * 100_000, {}, "nested"),
        ("{}".encode("utf-16"), {}, "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_in_a_template_is_named(tmp_path, content, values, words):
    (tmp_path / "envelope.json").write_bytes(content)
    with pytest.raises(FileMistake, match=f"envelope.json: .*{words}"):
        built(tmp_path / "envelope.json", **values)
