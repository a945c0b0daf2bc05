"""What a person needs to see is on the screen, whole."""

from playwright.sync_api import expect

from fleet.models import CostEntry, Rule
from fleetwarden.access import tokens

PHONE = {"width": 360, "height": 740}
CUT_TABLES = """[...document.querySelectorAll('.table, .results')]
    .filter((frame) => frame.scrollWidth > frame.clientWidth + 1).length"""


def test_on_a_phone_a_rules_errors_are_all_in_view_and_its_effect_comes_before_the_click(page_as, yard):
    yard.worker()
    page = page_as("operator", "/admin/fleet/rule/add/")
    page.set_viewport_size(PHONE)
    page.get_by_label("Rule", exact=True).select_option("cap instances")
    typed = {"Value": "many", "Until": "soonish", "Only on these days": "funday"}
    for label, text in typed.items():
        page.get_by_label(label).fill(text)
    page.get_by_role("button", name="Add rule").click()
    expect(page.locator("[data-errors] li")).to_have_count(3)
    expect(page.locator("[data-errors]")).to_be_in_viewport(ratio=1)

    for label, text in zip(typed, ("0", "", ""), strict=True):
        page.get_by_label(label).fill(text)
    expect(page.locator("#preview")).to_contain_text("Stay within 0 instances. It applies from")
    expect(page.locator("#preview")).to_contain_text("The fleet has 1 instance")
    assert not Rule.objects.exists()


def test_the_error_of_any_other_form_is_scrolled_to(page_as, yard):
    page = page_as("admin", "/admin/fleet/policy/")
    page.set_viewport_size(PHONE)
    page.locator("[name=max_usd_per_month]").fill("plenty")
    page.get_by_role("button", name="Save").first.click()
    expect(page.locator("[data-errors], .errorlist").first).to_be_in_viewport()


def test_no_table_cuts_a_figure_with_bids_and_profit(page_as, yard):
    instance = yard.worker(bid=True)
    yard.wait(30, every=15)
    yard.set(usd_earned_per_job="0.0149")
    CostEntry.objects.all().delete()
    CostEntry.objects.create(instance=instance, day=yard.clock.now().date(), machine_id=1, working=10, jobs=1000)
    page = page_as("viewer", "/admin/")
    for width in (1280, 800, 360):
        page.set_viewport_size({"width": width, "height": 800})
        for path in ("", "costs/", "fleet/offer/", "fleet/instance/"):
            page.goto(f"/admin/{path}")
            assert page.evaluate(CUT_TABLES) == 0, (width, path)
            assert width < 1280 or path == "costs/" or page.locator(".stacked").count() == 0, path
            if not path:
                expect(page.locator("#days")).to_contain_text("$0.0049")


def test_a_new_token_is_copied_with_one_click(page_as, yard):
    page = page_as("admin", "/admin/fleetwarden/apitoken/add/")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_label("Name").fill("laptop")
    page.locator("[name=for_assistant]").check()
    page.get_by_role("button", name="Add").click()
    page.get_by_role("button", name="Copy the token").click()
    expect(page.get_by_text("Copied")).to_be_visible()
    assert tokens.find(page.evaluate("navigator.clipboard.readText()")).for_assistant
