import json

import pytest

from receivers.standin.web import display

TEXT = '任务 "a\\u4efb" 😀 👩‍💻 ❤️\n'


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_a_body_that_is_cut_anywhere_shows_the_start_of_the_whole(ensure_ascii):
    data = json.dumps({"text": TEXT, "n": [1.5, True]}, ensure_ascii=ensure_ascii).encode()
    whole = display.body(data, True)
    assert json.dumps(TEXT, ensure_ascii=False) in whole
    for size in range(1, len(data)):
        assert whole.startswith(display.body(data[:size], size == len(data)).removesuffix("…")), (
            size
        )


@pytest.mark.parametrize("text", ["the  task, failed: 1", "[INFO] a,  b", "{a:  b, c}", "  x\n y"])
@pytest.mark.parametrize("missing", [0, 100])
def test_a_body_that_is_not_json_keeps_its_spaces(text, missing):
    assert display.body(text.encode(), not missing).removesuffix("…") == text


@pytest.mark.parametrize("extra", [" ", "\xa0", "\u3000", "\u200b", "\u200d", "\ufeff", "\xad", "\u3164", "\U000e0041"])  # fmt: skip
def test_an_id_with_an_unseen_character_does_not_look_like_the_plain_one(extra):
    assert display.exact("task 任务") == "task 任务"
    shown = display.exact(f"task{extra}")
    assert json.loads(shown) == f"task{extra}" and (shown.isascii() or extra.isspace())


def test_a_diagnostic_that_is_an_object_shows_its_characters():
    assert display.text({"原因": "磁盘"}) == '{"原因": "磁盘"}'


def test_backticks_are_code_in_our_words_and_text_in_a_senders():
    assert display.message('Send `a <b>`, not "`<c>`".') == (
        "Send <code>a &lt;b&gt;</code>, not <code>&#34;`&lt;c&gt;`&#34;</code>."
    )
