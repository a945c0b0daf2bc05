import pytest

from fleet.admin import actions, base
from fleet.models import Action, Approval
from tests.fixtures.pages import decide, rows_of, text_of

LIST = "/admin/fleet/action/"


def record(clock, count=1, **fields):
    usual = {"kind": "launch", "actor": "planner", "status": "done", "reason": "Work is waiting."}
    times = {"created_at": clock.now(), "updated_at": clock.now()}
    Action.objects.bulk_create(Action(**usual | times | fields) for _ in range(count))


def test_a_second_click_on_approve_rents_nothing_more(yard, as_operator):
    card = Approval.objects.get(subject_id=yard.proposals()[0].pk)
    assert "Rented as instance" in decide(as_operator, "accept", card)
    assert "isn't waiting for a click" in decide(as_operator, "accept", card)
    assert len(yard.world.instances) == 1


def test_a_rejection_keeps_its_reason(yard, as_operator):
    proposal = yard.proposals()[0]
    decide(as_operator, "reject", why_not="Too dear.")
    page = text_of(as_operator.get(f"{LIST}{proposal.pk}/change/"))
    assert "rejected" in page and "Too dear." in page and "Decided by operator" in page


def test_the_ledger_is_read_only_even_for_an_admin(clock, as_admin):
    record(clock)
    pk = Action.objects.get().pk
    for url in (f"{LIST}{pk}/change/", f"{LIST}{pk}/delete/", f"{LIST}add/"):
        assert as_admin.post(url, {"reason": "rewritten", "post": "yes"}).status_code == 403


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1", "@SUM(A1)", " \t=1+1", "\r\n=1+1"])
def test_the_export_stays_text_in_a_spreadsheet(clock, as_viewer, formula):
    record(clock, reason=formula, outcome='Tromsø, "north"\nof here', usd_per_hour="0.5")
    [row] = rows_of(as_viewer.get(f"{LIST}export/"))
    assert row["reason"] == f"'{formula}"
    assert row["outcome"] == 'Tromsø, "north"\nof here'
    assert (float(row["usd_per_hour"]), row["time_utc"]) == (0.5, "2026-03-02 12:00:00")


def test_the_export_has_every_row_that_the_filter_passes(clock, as_viewer, monkeypatch):
    monkeypatch.setattr(actions, "EXPORT_BATCH", 300)
    record(clock, 1000)
    record(clock, 3, status="refused")
    download = as_viewer.get(f"{LIST}export/?status__exact=done")
    assert sorted(int(row["id"]) for row in rows_of(download)) == sorted(
        Action.objects.filter(status="done").values_list("id", flat=True)
    )
    assert "sandbox" in download["Content-Disposition"]


def test_a_long_ledger_is_paged_to_its_end_without_being_counted(clock, as_viewer, monkeypatch):
    monkeypatch.setattr(base, "ROWS_AHEAD", 60)
    record(clock, 170)
    assert "60 or more actions, page 1 Next" in text_of(as_viewer.get(LIST))
    assert "160 or more actions, page 3 Previous Next" in text_of(as_viewer.get(f"{LIST}?p=3"))
    assert text_of(as_viewer.get(f"{LIST}?p=4")).endswith("170 actions, page 4 Previous")
    for page in ("5", "0", "9" * 30):
        assert as_viewer.get(f"{LIST}?p={page}").status_code == 302


def test_a_search_takes_words_or_the_id_of_an_instance_or_offer(yard, as_viewer):
    first, second = yard.rent(), yard.rent()
    searches = {"chose offer": [second, first], first.offer_id: [first], second.instance.instance_id: [second]}
    for search, found in searches.items():
        assert list(as_viewer.get(LIST, {"q": search}).context["cl"].result_list) == found


def test_a_search_for_words_says_when_it_left_older_actions_out(clock, as_viewer, monkeypatch):
    monkeypatch.setattr(base, "ROWS_SEARCHED_FIRST", 2)
    record(clock, 3, offer_id=77)

    def listed(query):
        page = as_viewer.get(LIST + query)
        return page.context["cl"].result_count, "Search them all" in text_of(page)

    assert listed("?q=waiting") == (2, True)
    assert listed("?q=unheard") == (0, True)
    everywhere = as_viewer.get(f"{LIST}?q=waiting").context["cl"].search_all_url
    assert listed(everywhere) == listed("?q=77") == listed("") == (3, False)
    assert len(list(rows_of(as_viewer.get(f"{LIST}export/?q=waiting")))) == 3
