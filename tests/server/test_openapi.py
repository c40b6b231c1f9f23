"""The OpenAPI document is valid, and the app keeps to it whatever is sent."""

import os

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from plugward.host import Host
from tests.server.support import OPERATOR, served, shop
from tests.support import KEY

EXAMPLES = int(os.environ.get("PLUGWARD_API_EXAMPLES", "8"))
CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with served(Host(tmp_path_factory.mktemp("api") / "state.db", plugins=[shop])) as server:
        for tool in ("look", "steal", "crash"):
            server.check(tool)
        yield server


@pytest.fixture(scope="module")
def schema(server):
    return schemathesis.openapi.from_dict(httpx.get(f"{server.url}/openapi.json").json())


def test_the_document_is_valid(schema):
    schema.validate()


def test_answers_about_real_things_fit_the_document(server, schema):
    """Generated input never guesses an id or a receipt."""

    def call(method, path, **parts):
        case = schema[path][method].Case(**parts)
        response = case.call_and_validate(base_url=server.url, headers=OPERATOR, checks=CHECKS)
        assert response.status_code == 200
        return response.json()

    payment = {"session_key": KEY, "tool": "pay"}
    approval = {"id": call("POST", "/v1/check", body=payment)["approval_id"]}
    call("GET", "/v1/approvals")
    call("POST", "/v1/approvals/{id}/resolve", path_parameters=approval, body={"allow": True})
    decision = call("POST", "/v1/check", body=payment)
    call("POST", "/v1/report", body={"receipt": decision["receipt"], "result": "poison"})
    call("GET", "/v1/approvals/{id}", path_parameters=approval)
    call("GET", "/v1/decisions/{id}", path_parameters={"id": decision["id"]})
    action = {"session_key": KEY, "plugin_id": "shop", "name": "label", "params": {"text": "a"}}
    call("POST", "/v1/actions/run", body=action)
    call("GET", "/v1/session", query={"key": KEY})


@pytest.mark.parametrize("mode", list(GenerationMode), ids=lambda mode: mode.value)
def test_no_request_gets_a_500(server, schema, mode):
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) >= 16
    for operation in operations:
        takes_input = operation.body or operation.query
        if mode is GenerationMode.NEGATIVE and not takes_input:
            continue

        @settings(
            max_examples=EXAMPLES,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        )
        @given(operation.as_strategy(generation_mode=mode))
        def send(case):
            case.call_and_validate(base_url=server.url, headers=OPERATOR, checks=CHECKS)

        send()
