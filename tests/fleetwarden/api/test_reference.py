import re
from pathlib import Path

from django.conf import settings
from playwright.sync_api import expect


def test_the_manual_lists_every_operation(api):
    paths = api.get("/openapi.json")["paths"]
    served = {(method.upper(), path.removeprefix("/api/v1")) for path in paths for method in paths[path]}
    served = {(method, re.sub(r"(?<=^/operations/).*", "{name}", path)) for method, path in served}
    manual = Path(settings.BASE_DIR, "docs/api.md").read_text()
    assert set(re.findall(r"`(GET|POST|PATCH) (/[^`?]+)`", manual)) == served


def test_the_reference_page_makes_a_call_under_the_content_security_policy(page_as, api):
    page = page_as("viewer", "/api/v1/docs#/policy/get_policy")
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.get_by_label("auth-bearer-value").fill(api.secret)
    page.get_by_label("Apply credentials").click()
    page.get_by_role("button", name="Close").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("sandbox/prover:1")


def test_no_two_schemas_share_a_name(api):
    """The document would keep only one of them."""
    schemas = api.get("/openapi.json")["components"]["schemas"]
    assert "earlier_text" in schemas["Change"]["properties"] and "via" in schemas["LoggedChange"]["properties"]


def test_no_field_of_version_1_is_removed_or_renamed(api):
    """Status and Policy are served as the product holds them, so a renaming there would break people's programs."""
    schemas = api.get("/openapi.json")["components"]["schemas"]
    for line in Path(__file__).with_name("v1-fields.txt").read_text().splitlines():
        name, *promised = line.split()
        assert set(promised) <= {*schemas[name].get("properties", ()), *schemas[name].get("enum", ())}, name
