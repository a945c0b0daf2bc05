from io import StringIO

from django.core.management import call_command

from fleet.controls import policy
from tests.fixtures.installation import ROOT

PAGE = ROOT / "docs/policy.md"


def test_the_page_says_what_the_fields_say():
    call_command("policy_reference", stdout=(written := StringIO()))
    assert PAGE.read_text("utf-8") == written.getvalue(), "Run ./run policy_reference > docs/policy.md"


def test_every_field_and_preset_is_explained():
    assert [name for name in (*policy.FIELDS, *policy.PRESETS) if f"`{name}`" not in PAGE.read_text("utf-8")] == []
    assert [name for name, field in policy.FIELDS.items() if not field.help_text] == []
