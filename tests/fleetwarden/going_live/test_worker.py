"""Describing a worker, and giving it a tunnel."""

import re

import pytest
from playwright.sync_api import expect

from fleet.controls import plausibility, policy, pools, presets
from fleet.models import Offer, Policy, PolicyChange
from fleet.workers import assembly, tunnel
from fleetwarden.going_live.worker_form import NAMES, VARIABLES
from tests.fixtures.forms import Boxes, confirm, send
from tests.fixtures.pages import press, text_of
from tests.fleet.workers.test_tunnel import home as home

URL = "/admin/going-live/worker/"
TUNNEL = "/admin/going-live/tunnel/"
BROKER = "rediss://:a-long-password@queue.example.com:6380/3"
RQ = {"image": "registry.example.com/speech:1.4", "RQ_REDIS_URL": BROKER}


@pytest.fixture
def on_rq(live_yard, settings, redis_url, redis_client):
    settings.DEMAND_URL = f"rq+{redis_url}?queue=speech"
    redis_client.sadd("rq:queues", "rq:queue:speech")
    return live_yard


def unfolded(page):
    return [field.name for section in page.context["form"].sections() for field in section.fields]


def save(client, url=URL, **typed):
    return confirm(client, send(client, client.get(url), **typed))


@pytest.mark.parametrize(
    ("url", "preset"),
    [
        ("rq+rediss://h/0", "rq"),
        ("celery+amqp://h/", "celery"),
        ("rediss://h/0?list=a", "redis"),
        ("sql+postgresql://h/db", "sql"),
        ("prometheus+https://h", "prometheus"),
        ("https://h/queue", "http"),
        ("postgresql://h/yugabyte", "cuzk"),
        ("", ""),
    ],
)
def test_each_queue_has_its_preset(settings, url, preset):
    settings.DEMAND_URL = url
    assert presets.of_queue() == preset


def test_each_variable_that_a_preset_needs_has_a_box_or_is_set_for_it():
    for preset, runtime in assembly.RUNTIMES.items():
        for name in runtime.needs:
            assert name.startswith(("FLEET_", "TUNNEL_", "CONTAINER_")) or preset in VARIABLES[name].presets


def test_it_starts_from_the_queues_preset_and_saves_only_after_the_offers_and_the_cost(on_rq, as_admin):
    form = as_admin.get(URL)
    assert unfolded(form) == [
        *("preset", "image", "RQ_REDIS_URL", "RQ_SERIALIZER"),
        *("expected_jobs_per_hour", "max_wait_minutes", "min_vram_gb", "vram_per_worker_gb"),
    ]
    assert Boxes(form).values.keys() >= NAMES - {"use_bids", "usd_per_fil"}

    offers = Offer.objects.current().count()
    shown = send(as_admin, form, **RQ, expected_jobs_per_hour="100")
    found = re.search(
        r"(\d+) offers pass\. A job should cost about \$([\d.]+) .*? (\d)x .*? at \$([\d.]+)/h", text_of(shown)
    )
    count, usd, gpus, rent = map(float, found.groups())
    assert count > 5 and 0.5 < usd / (rent / gpus / 100) < 2
    assert not PolicyChange.objects.exists() and Offer.objects.current().count() == offers

    assert confirm(as_admin, shown).context["checklist"][4].problem == ""
    assert "Describe your worker done" in text_of(as_admin.get("/admin/going-live/"))
    saved = Policy.current()
    assert (saved.preset, saved.min_ram_gb, saved.disk_gb, saved.launch_type) == ("rq", 16, 40, "args")
    assert saved.variables == {"RQ_REDIS_URL": BROKER, "RQ_SERIALIZER": "json"}


def test_the_suggested_preset_leaves_what_a_person_had_set(on_rq, as_admin):
    on_rq.set(min_vram_gb=24)
    save(as_admin, **RQ)
    assert (Policy.current().min_vram_gb, Policy.current().min_ram_gb) == (24, 16)


def test_what_is_edited_after_the_review_is_reviewed_again(on_rq, as_admin):
    shown = send(as_admin, as_admin.get(URL), **RQ)
    assert "Nothing is saved yet" in text_of(confirm(as_admin, shown, max_wait_minutes="5"))
    assert not PolicyChange.objects.exists()


def test_a_slip_is_questioned_with_what_it_would_do(on_rq, as_admin):
    shown = send(as_admin, as_admin.get(URL), image="https://hub.docker.com/r/acme/speech/tags", min_vram_gb="4090")
    text = text_of(shown)
    assert "Is the least VRAM (GB) really 4090?" in text and "That page is about the image acme/speech." in text
    assert re.search(r"No offer passes.*left out for this reason: [\d.]+ GB of VRAM", text)
    assert "The rq preset needs RQ_REDIS_URL" in text
    assert "warning Worker Is the least VRAM" in text_of(confirm(as_admin, shown))


@pytest.mark.parametrize(
    ("name", "odd", "usual"),
    [
        ("min_vram_gb", [4090, 3090, 8000], [0, 8, 24, 80, 141]),
        ("vram_per_worker_gb", [512], [5]),
        ("min_ram_gb", [16_384], [16, 1024]),
        ("disk_gb", [40_000], [40, 2000]),
        ("min_cpu_cores", [16_384], [64]),
        ("min_cuda", [8.9, 89], [0, 11.8, 13]),
        ("min_compute_capability", [89, 12.4], [0, 6.1, 12]),
        ("min_reliability", [1], [0.99]),
        ("warmup_minutes", [300], [0, 60]),
        ("max_offer_usd_per_hour", [0.005], [0.2]),
        ("template_hash", ["https://cloud.vast.ai/?template_id=1"], ["4e17788f74f075dd9aab7d0d4427968f"]),
        ("registry_login", ["ann:token"], ["-u ann -p token ghcr.io"]),
        (
            "image",
            [
                "http://x.io/a",
                "github.com/a/b",
                "docker://a/b",
                "a/b.tar",
                "./Dockerfile",
                "a/Speech",
                "localhost:5000/a",
            ],
            ["ubuntu", "a/b:V1", "ghcr.io/a/b@sha256:0f", "registry.gitlab.com/a/b:1", "r.example.com:5000/a"],
        ),
    ],
)
def test_only_implausible_values_are_questioned(name, odd, usual):
    for value in odd:
        assert list(plausibility.doubts(Policy(**{name: value}))) == [name], value
    for value in usual:
        assert not plausibility.doubts(Policy(**{name: value})), value


def test_every_interface_asks_once_about_a_slip(yard, as_admin):
    assert "min_vram_gb" in policy.doubts({"min_vram_gb": "4090"})
    yard.set(min_vram_gb=4090)
    assert not policy.doubts({"min_vram_gb": "4090", "max_wait_minutes": "30"})
    assert "really a web address" in press(as_admin, "/admin/do/add_pool/", pool="render", image="https://a.io/b")


def test_a_failed_search_is_told_and_does_not_prevent_saving(on_rq, as_admin, settings, closed_port):
    settings.VAST_URL = f"http://127.0.0.1:{closed_port}"
    shown = send(as_admin, as_admin.get(URL), **RQ)
    assert "the cost of a job are unknown" in text_of(shown)
    confirm(as_admin, shown)
    assert Policy.current().image == RQ["image"]


def test_curios_fields_and_secrets_go_with_its_preset(on_rq, as_admin):
    environment = "# ours\nHF_HOME=/cache\nCURIO_LAYERS=rented\nCURIO_DB_PASSWORD=hunter2-hunter2"
    policy.change({**presets.PRESETS["curio"], "environment": environment}, "ann")
    form = as_admin.get(URL)
    assert {"task_types", "CURIO_LAYERS"} <= set(unfolded(form))

    switched = send(as_admin, form, preset="rq", min_vram_gb="20", CURIO_LAYERS="typed")
    assert not {"task_types", "usd_per_fil", "CURIO_LAYERS"} & set(unfolded(switched))
    back = Boxes(send(as_admin, switched, preset="curio")).values
    assert (back["CURIO_LAYERS"], back["min_ram_gb"], back["min_vram_gb"]) == ("typed", "240", "20")

    shown = send(as_admin, switched, RQ_REDIS_URL=BROKER)
    assert "variables are removed: CURIO_LAYERS, CURIO_DB_PASSWORD" in text_of(shown)
    confirm(as_admin, shown)
    saved = Policy.current()
    assert (saved.min_ram_gb, saved.min_vram_gb) == (16, 20)
    assert saved.environment == f"# ours\nHF_HOME=/cache\nRQ_REDIS_URL={BROKER}"


def test_the_variables_stay_as_they_are_unless_they_are_edited(on_rq, as_admin):
    environment = f"RQ_SERIALIZER=json # safe\nCELERY_BROKER_URL='{BROKER}'\nA='two\nlines'\nRQ_REDIS_URL={BROKER}"
    policy.change({**presets.PRESETS["rq"], "environment": environment}, "ann")
    before = Policy.current()
    save(as_admin, max_wait_minutes="45")
    assert (Policy.current().max_wait_minutes, Policy.current().worker_version) == (45, before.worker_version)

    awkward = "rediss://:p#ss w'\"rd$@queue.example.com/0"
    save(as_admin, RQ_REDIS_URL=awkward)
    assert Policy.current().variables == before.variables | {"RQ_REDIS_URL": awkward}


def test_a_pasted_variable_counts_unless_its_box_was_given_another_value(on_rq, as_admin):
    assert "Give it once" in text_of(send(as_admin, as_admin.get(URL), **RQ, environment="RQ_REDIS_URL=redis://b"))
    assert "Line 2 is not NAME=VALUE" in text_of(send(as_admin, as_admin.get(URL), **RQ, environment="A=1\nwords"))
    save(as_admin, environment=f"RQ_REDIS_URL={BROKER}")
    assert Boxes(as_admin.get(URL)).values["RQ_REDIS_URL"] == BROKER


def test_another_pool_is_described_apart(on_rq, as_admin, settings):
    settings.POOL_QUEUES = {"DEMAND_URL_RENDER": settings.DEMAND_URL.replace("rq+", "celery+")}
    pools.add("render", {}, "ann")
    save(as_admin, f"/pools/render{URL}", image="render:2", CELERY_APP="render.tasks", CELERY_BROKER_URL=BROKER)
    default, render = Policy.of_each_pool()
    assert (default.preset, render.preset, render.variables["CELERY_APP"]) == ("", "celery", "render.tasks")


def test_the_tunnel_passes_only_once_its_line_lets_the_key_in(on_rq, as_admin, home, redis_url):
    save(as_admin, **RQ | {"RQ_REDIS_URL": redis_url})
    left_open = as_admin.get(URL)
    assert "can't reach without a tunnel" in text_of(as_admin.get("/admin/going-live/"))
    with home.serving():
        made = send(as_admin, as_admin.get(TUNNEL), target=home.target)
        assert "Permission denied" in press(as_admin, "/admin/going-live/?step=worker")
        (home.folder / "authorized_keys").write_text(made.context["line"])
        assert "Describe your worker done" in press(as_admin, "/admin/going-live/?step=worker")
    assert "can't reach SSH" in press(as_admin, "/admin/going-live/?step=worker")

    key = Policy.current().variables["TUNNEL_KEY"]
    assert key not in made.text and as_admin.get(TUNNEL).context["line"] == made.context["line"]
    confirm(as_admin, send(as_admin, left_open, RQ_SERIALIZER="pickle", environment="A=1"))
    assert Policy.current().variables.keys() >= {"A", *tunnel.VARIABLES}


@pytest.mark.parametrize(
    ("typed", "problem"),
    [
        ({"target": "home.example.com"}, "Write USER@HOST"),
        ({"forwards": "redis"}, "is not a forward"),
        ({"forwards": "a:6379 b:6379"}, "the same port"),
        ({"host_key": "SHA256:abc"}, "no public key"),
    ],
)
def test_a_bad_tunnel_is_refused_with_its_cause(on_rq, as_admin, typed, problem):
    given = {"target": "tunnel@127.0.0.1", "host_key": "ssh-ed25519 AAAAC3Nz"} | typed
    assert problem in text_of(send(as_admin, as_admin.get(TUNNEL), **given))
    assert not PolicyChange.objects.exists()


@pytest.mark.django_db(transaction=True)
def test_choosing_a_preset_on_a_phone_keeps_what_was_typed(yard, page_as):
    page = page_as("admin", URL)
    page.set_viewport_size({"width": 375, "height": 700})
    page.get_by_role("textbox", name="Image", exact=True).fill("speech:2")
    page.get_by_label("Preset").select_option("celery")
    expect(page.get_by_label("Celery app")).to_be_visible()
    expect(page.get_by_role("textbox", name="Image", exact=True)).to_have_value("speech:2")
    expect(page.get_by_label("Least RAM")).to_be_hidden()
    page.get_by_label("Celery app").press("Enter")
    expect(page.get_by_text("A job should cost about")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert not PolicyChange.objects.exists()
