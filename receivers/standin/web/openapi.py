"""OpenAPI 3.1, with every schema generated from the types in control/api.py."""

import re
from collections.abc import Iterator, Mapping, Sequence
from http.client import responses as phrases
from typing import Any, NamedTuple

import msgspec

from receivers import __version__
from receivers.contract import samples
from receivers.contract.description import Callback, split_path
from receivers.contract.profile import Profile
from receivers.contract.refusal import PROBLEM_JSON
from receivers.contract.rules import CALLBACK_KINDS, REJECTIONS, Mark
from receivers.control import api
from receivers.standin.errors import ERRORS

_RUN = "/_control/runs/{id}"
_GUARD = (
    "admin_token_required",
    "forbidden_host",
    "unknown_route",
    "overloaded",
    "database_unavailable",
)
_BODY = ("malformed_json", "body_too_large", "unsupported_media_type")
_PATH_TYPES = {"id": api.RunId, "seq": int}


class _Call(NamedTuple):
    method: str
    path: str
    name: str
    summary: str
    status: int = 200
    reply: Any = None
    body: Any = None
    query: Any = None
    errors: Sequence[str] = ()
    declared: Callback | None = None  # Set for a callback.
    sample: Mapping[str, Any] | None = None
    red_lines: Mark = "assumed"  # Is it agreed that this route enforces them?


# fmt: off
_CONTROL = [
    _Call("post", "/_control/runs", "create_run", "Open a run", 201, api.CreatedRun, api.NewRun,
          errors=["run_exists", "drop_unsupported"]),
    _Call("get", "/_control/runs", "list_runs", "List runs, newest first", 200, api.RunPage,
          query=api.RunQuery),
    _Call("get", _RUN, "get_run", "Read a run", 200, api.RunDetail),
    _Call("patch", _RUN, "update_run", "Set a run's task id, decoys or faults", 200, api.Run,
          api.RunPatch, errors=["task_id_locked", "drop_unsupported"]),
    _Call("delete", _RUN, "delete_run", "Remove a run and its events", 204),
    _Call("get", f"{_RUN}/events", "list_events", "List a run's attempts, oldest first", 200,
          api.EventPage, query=api.PageQuery),
    _Call("get", f"{_RUN}/events/{{seq}}/body", "get_body", "Read a body, with tokens masked", 200,
          bytes, errors=["unknown_event"]),
    _Call("get", f"{_RUN}/wait", "wait", "Wait for a run to close", 200, api.WaitResult,
          query=api.WaitQuery),
    _Call("get", "/_control/unmatched", "list_unmatched", "List requests to wrong URLs", 200,
          api.UnmatchedPage, query=api.PageQuery),
]
# fmt: on


class _Schemas:
    def __init__(self) -> None:
        self.components: dict[str, Any] = {}

    def of(self, shape: Any) -> dict[str, Any]:
        [schema], used = msgspec.json.schema_components(
            [shape], ref_template="#/components/schemas/{name}"
        )
        self.components |= used
        return schema

    def content(self, shape: Any, media_type: str = "application/json") -> dict[str, Any]:
        if shape is bytes:
            return {"content": {"application/octet-stream": {}}}
        return {"content": {media_type: {"schema": self.of(shape)}}} if shape else {}


def document(
    profiles: Mapping[str, Profile], reason_kinds: Sequence[str], root: str = "/"
) -> dict[str, Any]:
    schemas = _Schemas()
    paths: dict[str, dict[str, Any]] = {}
    for tag, security, call in _calls(profiles):
        operation = _operation(call, schemas)
        operation.update(tags=[tag], security=security)
        if call.declared:
            operation["responses"]["default"] = _refusal(["injected_fault"], schemas)
        methods = paths.setdefault(call.path.partition("?")[0], {})
        methods[call.method] = _either(methods.get(call.method), operation)

    fields = {name: schema["properties"] for name, schema in schemas.components.items()}
    fields["NewRun"]["profile"] = {"enum": list(profiles)}
    # Only the kinds that every profile accepts, because all profiles share this schema.
    fields["PlatformTerminal"]["terminal_reason_kind"]["examples"] = list(reason_kinds)
    bearer = {"type": "http", "scheme": "bearer"}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "callback-receivers",
            "version": __version__,
            "description": "The paths and replies of the callbacks, and the bodies of the business "
            "callbacks, are assumed unless a config file gives them. /spec marks each rule as "
            "agreed, assumed or configured.",
        },
        "servers": [{"url": root}],
        "paths": paths,
        "components": {
            "schemas": schemas.components,
            "securitySchemes": {
                "runToken": bearer | {"description": "The run's own token."},
                "adminToken": bearer | {"description": "Needed if the server was given one."},
            },
        },
    }


def _calls(profiles: Mapping[str, Profile]) -> Iterator[tuple[str, list[Any], _Call]]:
    for name, profile in profiles.items():
        for callback, role in profile.roles.items():
            reply = Any if profile.replies else api.Accepted
            call = _Call(
                "post",
                profile.path(callback, "{id}"),
                f"{name}_{callback}",
                f"{profile.title}'s {callback} ({CALLBACK_KINDS[role]})",
                status=profile.accepted_status,
                reply=reply if profile.answers_with_body else None,
                body=api.PlatformTerminal if role == "notice" else dict[str, Any],
                declared=profile.callbacks[callback],
                sample=samples.body(profile, callback, "task_63e5", "gwr_1"),
                red_lines=profile.red_lines if role == "notice" and not profile.like else "assumed",
                errors=[*REJECTIONS, "overloaded", "database_unavailable"],
            )
            yield name, [{"runToken": []}], call
    for call in _CONTROL:
        errors = [*call.errors, *_GUARD, *(_BODY if call.body else ()), "invalid_request"]
        errors += ["unknown_run"] if "{id}" in call.path else []
        yield "control", [{"adminToken": []}, {}], call._replace(errors=errors)
    health = _Call("get", "/healthz", "healthz", "Can the database commit?", reply=api.Health)
    yield "control", [], health._replace(errors=["database_unavailable"])


def _operation(call: _Call, schemas: _Schemas) -> dict[str, Any]:
    place, query = split_path(call.path)
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": schemas.of(_PATH_TYPES[name])}
        for name in re.findall(r"\{(\w+)\}", place)
    ]
    parameters += [
        {
            "name": name,
            "in": "query",
            "required": True,
            "schema": {"type": "string"},
            "example": value.replace("{id}", "gwr_1"),
        }
        for name, value in query.items()
    ]
    if call.query:
        parameters += [
            {"name": field.name, "in": "query", "schema": _not_null(schemas.of(field.type))}
            for field in msgspec.structs.fields(call.query)
        ]
    responses = {
        str(call.status): {"description": phrases.get(call.status, "Accepted")}
        | schemas.content(call.reply)
    }
    for status in sorted({ERRORS[code].status for code in call.errors}):
        codes = [code for code in call.errors if ERRORS[code].status == status]
        responses[str(status)] = _refusal(codes, schemas, call.red_lines)
    operation = {
        "operationId": call.name,
        "summary": call.summary,
        "parameters": parameters,
        "responses": responses,
    }
    if not call.body:
        return operation
    content = schemas.content(call.body)
    media = content["content"]["application/json"]
    if call.sample:
        media["example"] = call.sample
    if call.declared and (required := [*call.declared.requires, *call.declared.match]):
        fixed = {name: {"const": value} for name, value in call.declared.match.items()}
        configured = {"required": list(dict.fromkeys(required)), "properties": fixed}
        media["schema"] = {"allOf": [media["schema"], configured]}
    return operation | {"requestBody": {"required": True} | content}


def _either(earlier: dict[str, Any] | None, operation: dict[str, Any]) -> dict[str, Any]:
    """OpenAPI allows one POST for each path, so callbacks that share a path are joined."""
    if earlier is None:
        return operation
    earlier["summary"] += f", or {operation['summary']}"
    earlier["tags"] = list(dict.fromkeys(earlier["tags"] + operation["tags"]))
    earlier["responses"] = operation["responses"] | earlier["responses"]
    first, second = ({p["name"]: p for p in each["parameters"]} for each in (earlier, operation))
    earlier["parameters"] = [
        each | {"required": name in first and name in second and first[name]["required"]}
        for name, each in (second | first).items()
    ]
    media, other = (
        each["requestBody"]["content"]["application/json"] for each in (earlier, operation)
    )
    media["schema"] = {"anyOf": [media["schema"], other["schema"]]}
    return earlier


def _not_null(schema: dict[str, Any]) -> dict[str, Any]:
    """A query has no null: an optional parameter is left out."""
    return next((s for s in schema.get("anyOf", []) if s.get("type") != "null"), schema)


def _refusal(
    codes: Sequence[str], schemas: _Schemas, red_lines: Mark = "assumed"
) -> dict[str, Any]:
    marks = {code: red_lines if ERRORS[code].red_line else "assumed" for code in codes}
    lines = [f"- `{code}` ({marks[code]}): {ERRORS[code].when}" for code in codes]
    return {"description": "\n".join(lines)} | schemas.content(api.Problem, PROBLEM_JSON)
