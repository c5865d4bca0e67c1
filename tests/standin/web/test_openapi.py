import re

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openapi_spec_validator import OpenAPIV31SpecValidator
from schemathesis.specs.openapi import checks

from receivers.standin.app import create_app, create_service
from receivers.standin.settings import Settings
from receivers.standin.web import openapi
from tests.helpers import PROFILES, post, request

CONFORMANCE = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
OPERATIONS = [
    (method, path)
    for path, methods in openapi.document(PROFILES, [])["paths"].items()
    for method in methods
]


@pytest.fixture(scope="module")
def document(server):
    return request("GET", f"{server.url}/openapi.json").json()


def test_the_document_is_valid_openapi_3_1(document):
    assert list(OpenAPIV31SpecValidator(document).iter_errors()) == []


def test_it_describes_every_control_route(database):
    service = create_service(Settings(database), PROFILES)
    served = {
        (method.lower(), re.sub(r"<(?:int:|run_)(\w+)>", r"{\1}", rule.rule))
        for rule in create_app(service, print).url_map.iter_rules()
        if rule.endpoint.startswith(("control.", "health."))
        for method in rule.methods - {"HEAD"}
    }
    service.store.close()
    assert served == {each for each in OPERATIONS if not each[1].startswith(("/mai", "/mb"))}


@pytest.mark.parametrize(("method", "path"), OPERATIONS)
def test_no_request_gets_a_500_or_a_reply_outside_the_schema(
    server, new_run, document, method, path, monkeypatch
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    operation = schemathesis.openapi.from_dict(document)[path][method]
    takes_input = "{" in path or path.startswith("/_control")
    modes = (
        list(schemathesis.GenerationMode) if takes_input else [schemathesis.GenerationMode.POSITIVE]
    )
    statuses = set()

    @settings(max_examples=12, suppress_health_check=list(HealthCheck))
    @given(
        st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]), st.booleans()
    )
    def check(case, made_up_run):
        if "id" in (case.path_parameters or {}) and not made_up_run:
            run = new_run("mb" if path.startswith("/mb") else "mai")
            if path.startswith("/_control"):
                post(run, state="done"), post(run, legacy=True)  # a journal, and no wait blocks
            case.path_parameters["id"] = run.id
            case.headers = {"Authorization": f"Bearer {run.token}"}
        reply = case.call(base_url=server.url)
        statuses.add(reply.status_code)
        assert reply.status_code != 500
        case.validate_response(reply, checks=CONFORMANCE)

    check()
    assert statuses - {401, 404} or "{seq}" in path, "no request reached the view's own logic"
