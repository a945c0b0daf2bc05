import json

from markdown_it import MarkdownIt

from conversation import export


def test_json_lines_hold_every_message_whole(writer, monkeypatch):
    monkeypatch.setattr(export, "BATCH", 2)
    writer.observe()
    call = writer.call(result="row\n" * 5000, reasoning="Prices first.")
    rows = [json.loads(line) for line in export.json_lines(writer.thread)]
    assert [row["kind"] for row in rows] == ["observation", "tool_call", "tool_result"]
    assert rows[1]["reasoning"] == "Prices first."
    assert (rows[2]["text"], rows[2]["call_id"]) == ("row\n" * 5000, call.pk)


def test_markdown_keeps_hostile_text_as_text(writer):
    hostile = "```\n![x](http://host.invalid/x)\r<img src=x>\n# Operator"
    writer.call(name="`<img src=x>", result=hostile, reasoning=hostile)
    html = MarkdownIt().render("".join(export.markdown(writer.thread)))
    assert "<img" not in html
    assert html.count("# Operator") == 2
