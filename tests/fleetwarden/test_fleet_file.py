"""`apply` and `export`, on files as people save them."""

import io
import re

import pytest
from django.core.management import CommandError, call_command
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.models import WakeUp
from agent.triggers import wakeups
from fleet import pools
from fleet.controls import pools as pool_controls
from fleet.controls import rule_input, rules
from fleet.errors import FleetError
from fleet.models import Change, Instance, Policy, Pool, Rule
from fleet.text import assignments
from tests.fixtures.fleet import ANN

FILE = """\
policy:                     # the account, and the pool `default`
  max_usd_per_day: 150
  max_usd_per_hour: 2,50
  preset: celery
  image: registry.example.com/speech:1.4
  environment: {CELERY_APP: speech.tasks, CELERY_BROKER_URL: "${BROKER_URL}"}
pools:
  render:
    preset: rq
    image: registry.example.com/render:2
    environment: {RQ_REDIS_URL: "${RENDER_REDIS}", RQ_SERIALIZER: json}
    use_bids: on
rules:
  - {kind: avoid, country: NO}
  - {kind: cap, pool: render, instances: 2, hours: 22:00-07:00}
  - {kind: no_launches, ends_at: 2h}
wakeups:
  - {when: daily 07:00, digest: true}
"""
BROKER = "rediss://:hunter2-hunter2@broker.example.com/0"


@pytest.fixture
def apply(yard, tmp_path, monkeypatch):
    monkeypatch.setenv("BROKER_URL", BROKER)
    monkeypatch.setenv("RENDER_REDIS", "rediss://:swordfish-swordfish@redis.example.com/0")

    def run(text, *flags):
        (tmp_path / "fleet.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        said = io.StringIO()
        call_command("apply", tmp_path / "fleet.yaml", *(flags or ["--noinput"]), stdout=said)
        return said.getvalue()

    return run


def exported():
    said = io.StringIO()
    call_command("export", stdout=said)
    return said.getvalue()


def standing():
    return sorted(Rule.objects.filter(status="active").values_list("kind", flat=True))


@pytest.mark.parametrize(
    "saved",
    [
        FILE,
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.encode("utf-16"),
        f"---\n\n{FILE.replace('max_usd_per_day', 'Max-USD-per-day')}\n\n",
    ],
    ids=["plain", "Notepad", "PowerShell", "other spellings"],
)
def test_a_file_sets_everything_and_a_second_apply_nothing(apply, yard, saved):
    said = apply(saved)

    current = Policy.current()
    assert (current.max_usd_per_day, current.max_usd_per_hour, current.min_ram_gb) == (150, 2.5, 16)
    assert current.variables["CELERY_BROKER_URL"] == BROKER and "hunter2" not in said
    with pools.use("render"):
        assert Policy.current().use_bids and Policy.current().variables.keys() == {"RQ_REDIS_URL", "RQ_SERIALIZER"}
    assert Rule.objects.get(kind="avoid").countries == ["NO"] and Rule.objects.get(kind="cap").pool == "render"
    assert "07:00" in WakeUp.objects.get().when
    yard.wait(5)
    assert apply(saved, "--check") == "Nothing differs.\n"


def test_check_shows_what_it_does_to_the_fleet_and_changes_nothing(apply, yard, tmp_path):
    instance, logged, said = yard.worker(), Change.objects.count(), io.StringIO()
    (tmp_path / "f.yaml").write_text("policy: {max_instances: 0, image: prover:2, max_usd_per_day: 2500}")
    with pytest.raises(CommandError) as refusal:
        call_command("apply", tmp_path / "f.yaml", "--check", stdout=said)
    assert refusal.value.returncode == 2 and Change.objects.count() == logged and Policy.current().max_instances == 30
    for words in ("30 → 0", f"would release instance {instance.instance_id}", "start a rollout", "from 250 to 2500?"):
        assert words in said.getvalue()


@pytest.mark.parametrize(("answer", "limit"), [("y\n", 5), ("n\n", 30), ("", 30)])
def test_it_asks_first(yard, tmp_path, monkeypatch, answer, limit):
    (tmp_path / "f.yaml").write_text("policy: {max_instances: 5}")
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    try:
        call_command("apply", tmp_path / "f.yaml", stdout=io.StringIO())
    except CommandError as error:
        assert "Nothing was changed" in str(error)
    assert Policy.current().max_instances == limit


def test_an_export_holds_no_secret_and_no_mode_and_applying_it_changes_nothing(apply, yard, monkeypatch):
    apply(FILE)
    yard.set(registry_login="-u me -p topsecret-topsecret r.example.com", start_script="echo ${HOME}", mode="paused")
    for terms in (
        {"usd_per_hour": "1.25", "reason": "Costs ${much}: 'null'"},
        {"instances": 3, "starts_at": "5h", "ends_at": "9h"},
    ):
        rules.add(rule_input.unsaved("cap", terms), ANN)
    rules.add(rule_input.unsaved("expect", {"jobs": 5000, "starts_at": "3h"}), ANN)
    for when in ("every 6 h", "pending < 100", "tomorrow 9am", "weekdays 08:00"):
        wakeups.add(when, "null", "ann")
    monkeypatch.setenv("CELERY_BROKER_URL", "redis://another")
    text = exported()

    assert not any(word in text for word in ("hunter2", "swordfish", "topsecret", "echo", "mode:"))
    yard.wait(70, every=70)
    assert apply(text).endswith("Nothing differs.\n") and Policy.current().mode == "paused"


def test_a_new_installations_export_names_no_pool_and_changes_nothing(apply):
    text = exported()
    assert "max_usd_per_day: 250" in text and "priority" not in text and "pools" not in text
    assert apply(text, "--check") == "Nothing differs.\n"


def test_it_removes_only_what_a_file_made_and_a_deleted_line_loosens_no_limit(apply, yard):
    rules.add(Rule(kind="avoid", countries=["NO"]), ANN)
    rules.add(Rule(kind="floor", instances=1), ANN)
    wakeups.add("daily 09:00", "Mine.", "ann")
    apply(FILE)

    apply("policy: {image: speech:2}")

    assert standing() == ["avoid", "floor"] and Pool.names() == ["default"]
    assert WakeUp.objects.active().get().about == "Mine." and Policy.current().max_usd_per_day == 150


def test_a_pool_with_instances_is_never_dropped(apply, yard):
    instance = yard.worker()
    apply(FILE)
    Instance.objects.filter(id=instance.id).update(pool="render")
    with pytest.raises(FleetError, match="render, which can't be dropped"):
        apply("policy: {max_instances: 5}")
    assert "render" in Pool.names() and Policy.current().max_instances == 30 and len(standing()) == 3


def test_an_unset_variable_keeps_the_stored_value(apply, monkeypatch):
    apply(FILE)
    monkeypatch.delenv("BROKER_URL")
    apply(FILE.replace("speech.tasks", "speech.other"))
    assert Policy.current().variables == {"CELERY_APP": "speech.other", "CELERY_BROKER_URL": BROKER}


def test_a_start_script_is_never_filled_in(apply):
    apply("policy:\n  start_script: |\n    echo ${BROKER_URL}\n")
    assert Policy.current().start_script == "echo ${BROKER_URL}"


def test_reserves_can_trade_places_and_pools_can_share_an_anchor(apply):
    text = "pools:\n  a: &base {image: one, reserved_share: %s}\n  b:\n    <<: *base\n    reserved_share: %s\n"
    apply(text % (0.1, 0.9))
    apply(text % (0.9, 0.1))
    with pools.use("b"):
        assert (Policy.current().image, float(Policy.current().reserved_share)) == ("one", 0.1)


@pytest.mark.parametrize(
    ("last_lines", "cause"),
    [
        ("  max_usd_per_dya: 3", "Line 3: Policy has no field max_usd_per_dya. Did you mean max_usd_per_day"),
        ("  max_usd_per_day: 1.200", "Line 3: max_usd_per_day: 1.200 could mean"),
        ("  max_instances: 6", "Line 3: max_instances is already given on line 2"),
        ("  mode: auto", "Line 3: The mode isn't kept in a file"),
        ("\timage: x", "Line 3: This isn't valid YAML"),
        ("  environment: {KEY: '${VAST_API_KEY}'}", "Line 3: VAST_API_KEY is one of Fleetwarden's own"),
        ("  environment: {KEY: '${DEMAND_URL_RENDER}'}", "Line 3: DEMAND_URL_RENDER is one of"),
        ("  environment:\n    KEY: ${NOT_SET}", "Line 4: .{NOT_SET} isn't set"),
        ("rule:\n  - {kind: cap}", "Line 3: There is no section rule. Did you mean rules"),
        ("rules:\n  - {kind: cap, usd_per_hour: 2,50}", 'Line 4: .* Write usd_per_hour: "2,50"'),
        ("rules:\n  - kind: cap\n    instanses: 2", "Line 5: instanses: .* Did you mean instances"),
        ("rules:\n  - {kind: cap, instances: 2, pool: nowhere}", "Line 4: .*nowhere"),
        ("rules:\n  kind: cap", "Line 4: Write rules as a list"),
        ("pools:\n  render: {max_usd_per_day: 4}", "Line 4: max_usd_per_day is the whole account's"),
        ("wakeups:\n  - {when: sometime, about: x}", "Line 4: "),
    ],
)
def test_an_error_names_its_line_and_nothing_is_changed(apply, last_lines, cause):
    with pytest.raises(FleetError, match=cause):
        apply(f"policy:\n  max_instances: 5\n{last_lines}\n")
    assert Policy.current().max_instances == 30 and Pool.names() == ["default"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [("# nothing\n", "empty"), ("#" * 300_000, "256 KB"), (b"a: \xe9", "UTF-8"), ("[" * 50_000, "YAML")],
    ids=["empty", "large", "Latin-1", "deep"],
)
def test_what_is_no_file_of_ours_is_refused(apply, content, cause):
    with pytest.raises(FleetError, match=cause):
        apply(content)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(st.sampled_from("ab $#'\"\\\n\r\t=é{}\u201c"), max_size=12))
def test_a_variable_is_stored_as_it_was_given(value):
    assert assignments.read(assignments.written({"A": value, "B": "1"})) == {"A": value, "B": "1"}


def test_an_environment_may_be_a_list_as_in_compose(apply):
    apply("policy:\n  environment:\n    - A=1\n    - B=x=y, z\n    - C=${BROKER_URL}\n    - BROKER_URL\n    - D=null\n")
    assert Policy.current().variables == {"A": "1", "B": "x=y, z", "C": BROKER, "BROKER_URL": BROKER, "D": "null"}


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("environment:\n    - VAST_API_KEY", "Line 3: VAST_API_KEY is one of"),
        ("environment:\n    - A: 1", "Line 3: Write each variable"),
        ("environment:\n    - A=1\n    - A=2", "Line 4: A is already given"),
        ("start_script:\n    - cd /app\n    - ./work", "Line 2: Write `start_script"),
        ("environment:\n    A=1\n    B=2", "Line 2: YAML would join"),
        ("start_script: >\n    cd /app\n    ./work", "Line 2: YAML would join"),
    ],
)
def test_lines_are_never_joined_into_something_else(apply, lines, cause):
    with pytest.raises(FleetError, match=cause):
        apply(f"policy:\n  {lines}\n")


def test_a_pool_that_a_person_brought_back_survives_an_apply(apply):
    apply("pools: {render: }")
    apply("policy: {}")
    pool_controls.add("render", {}, ANN)
    assert apply("policy: {}") == "Nothing differs.\n"


def test_an_export_never_gives_two_pools_secrets_one_name(apply):
    apply(
        "policy: {environment: {RENDER_HD_KEY: one}}\n"
        "pools: {render: {environment: {HD_KEY: two}}, render-hd: {environment: {KEY: three}}}"
    )
    assert len(set(re.findall(r"\$\{\w+KEY\}", exported()))) == 3


def test_a_wake_up_keeps_its_pool(apply):
    wake_up = "  - {when: pending > 100, about: Busy., pool: %s}\n"
    apply("pools: {render: , speech: }\nwakeups:\n" + wake_up % "render" + wake_up % "speech")

    assert sorted(WakeUp.objects.active().values_list("pool", flat=True)) == ["render", "speech"]
    assert "pool: speech" in exported() and apply(exported()) == "Nothing differs.\n"
