import json

import pytest

from fleetwarden.api.urls import api as ninja_api

RULE = {"kind": "floor", "instances": 1}
ODD_VALUES = [None, True, -1, 2**70, 1e308, float("nan"), "", "a\x00b\ud800", "9" * 5000, [], {"a": {}}]


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("post", "/conversation/messages", {"text": "x" * 4001}, 422, "4,000 characters"),
        ("post", "/conversation/messages", {"text": " "}, 422, "empty"),
        ("post", "/conversation/messages", {"text": "x" * 2**20}, 413, "1,048,576 bytes"),
        ("post", "/conversation/messages", "text=hello", 400, "isn't JSON"),
        ("post", "/conversation/messages", "[" * 100_000, 400, "isn't JSON"),
        ("post", "/conversation/messages", "[]", 422, "JSON object"),
        ("post", "/conversation/messages", "", 422, "JSON object"),
        ("post", "/knowledge", {"text": "x" * 401}, 422, "400 characters"),
        ("post", "/rules", RULE | {"until": "2027-01-01T00:00:00Z"}, 422, "until: Extra"),
        ("post", "/rules", RULE | {"ends_at": "2027-13-01T00:00:00"}, 422, "is not a time"),
        ("post", "/rules", RULE | {"ends_at": "9999-12-31T23:59:59-12:00"}, 422, "ends_at"),
        ("post", "/rules", RULE | {"country": "NO"}, 422, "exactly one"),
        ("patch", "/policy", {"max_instances": 2.5}, 422, "max_instances"),
        ("patch", "/policy", {"max_usd_per_day": -1}, 422, "max_usd_per_day"),
        ("post", "/actions/5/approve", "", 404, "no action 5"),
        ("post", f"/actions/{2**70}/approve", "", 422, "id:"),
        ("get", "/actions?limit=201", "", 422, "limit:"),
        ("get", "/actions?status=open", "", 422, "'proposed'"),
        ("get", "/fleets", "", 404, "no such address"),
        ("delete", "/policy", "", 405, "Method"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_is_refused_in_json_with_its_cause(program_as, clock, method, path, body, status, cause):
    response = program_as("admin").send(method, path, body)
    assert response.status_code == status
    assert cause in response.json()["error"]


@pytest.mark.parametrize(
    ("method", "path", "schema", "valid"),
    [
        ("post", "/conversation/messages", "Feedback", {}),
        ("post", "/knowledge", "NewNote", {"text": "A note"}),
        ("post", "/rules", "NewRule", {"kind": "avoid"}),
        ("post", "/rules", "NewRule", {"kind": "cap"}),
        ("post", "/rules", "NewRule", RULE),
        ("post", "/actions", "NewAction", {"kind": "release", "instance_id": 1}),
        ("patch", "/policy", "PolicyUpdate", {}),
    ],
)
def test_no_value_of_any_field_breaks_the_server(program_as, clock, method, path, schema, valid):
    admin = program_as("admin")
    for name in [*ninja_api.get_openapi_schema()["components"]["schemas"][schema]["properties"], "\ud800"]:
        for value in ODD_VALUES:
            response = admin.send(method, path, json.dumps(valid | {name: value}))
            assert response.status_code in (200, 201, 404, 422) or "confirm=true" in response.text, (name, value)
    admin.get("/status")
