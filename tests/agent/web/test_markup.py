import re

import pytest

from agent.web import markup


def test_markdown_has_emphasis_lists_code_and_tables():
    html = markup.markdown("**late**\n\n- `a`\n\n| x |\n|---|\n| 1 |")
    assert {"strong", "li", "code", "td"} <= set(re.findall(r"<(\w+)", html))


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script>",
        "<img src=x onerror=alert(1)>",
        "[a](javascript:alert(1))",
        "[a](JaVaScRiPt&colon;alert(1))",
        "![a](data:image/png;base64,AAAA)",
        "[a](//example.invalid)",
        "[a](/admin/logout/)",
        "<b>" * 10_000,
    ],
    ids=lambda text: text[:30],
)
def test_html_and_odd_links_stay_text(text):
    assert set(re.findall(r"<(\w+)", markup.markdown(text))) == {"p"}


@pytest.mark.parametrize(
    "text",
    ["|a" * 200 + "\n" + "|-" * 200 + "\na" * 200, f"[a]: http://{'x' * 900}\n\n" + "[a] " * 900],
    ids=["table", "reference"],
)
def test_a_short_text_cannot_become_a_huge_page(text):
    assert len(markup.markdown(text)) < 2 * len(text)


def test_an_image_becomes_a_link():
    html = markup.markdown("![<b>chart</b>](https://example.invalid/a.png)")
    assert set(re.findall(r"<(\w+)", html)) == {"p", "a"}


@pytest.mark.parametrize("url", ["https://vast.ai@example.invalid/", "https://example.invalid/vast.ai"])
def test_a_link_names_the_host_that_it_leads_to(url):
    assert 'data-host="example.invalid"' in markup.markdown(f"[vast.ai]({url})")


def test_a_tools_rows_become_a_table_of_text():
    assert markup.tool_result("a|b|c\nTwo offers:\nid|GPU|$/h\n7|<b>|0.2") == (
        "<pre>a|b|c</pre><pre>Two offers:</pre><table><thead><tr><th>id</th><th>GPU</th><th>$/h</th></tr></thead>"
        "<tbody><tr><td>7</td><td>&lt;b&gt;</td><td>0.2</td></tr></tbody></table>"
    )


def test_arguments_are_listed_by_name():
    assert markup.arguments('{"reason": "é", "ids": [1]}') == [("reason", "é"), ("ids", "[1]")]


@pytest.mark.parametrize("text", ['{"reason": "cut o', "[1]", '{"a": "\\ud800"}', "[" * 5000], ids=lambda t: t[:9])
def test_broken_arguments_are_shown_as_written(text):
    assert markup.arguments(text) == [("as written", text)]


def test_search_marks_its_words_and_escapes_the_rest():
    assert markup.highlighted("<b>Norway</b> & amp", "norway (amp") == (
        "&lt;b&gt;<mark>Norway</mark>&lt;/b&gt; &amp; <mark>amp</mark>"
    )
