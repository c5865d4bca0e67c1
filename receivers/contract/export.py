"""The contract as data, for a port to another language.

docs/reference/embedding.md describes the format.
"""

import base64
from collections.abc import Mapping
from typing import Any

from receivers.contract import rules
from receivers.contract.profile import Profile
from receivers.contract.vectors import Vector, vectors

# A new field or a new vector keeps this number. It changes only if an old reader would go wrong.
VERSION = 1

Json = dict[str, Any]


def document(profiles: Mapping[str, Profile]) -> Json:
    return {
        "version": VERSION,
        "limits": {
            "max_body": rules.MAX_BODY,
            "max_nesting": rules.MAX_NESTING,
            "max_values": rules.MAX_VALUES,
        },
        "profiles": {name: _profile(profile) for name, profile in profiles.items()},
        "rejections": [
            {
                "code": code,
                "http_status": rejection.status,
                "rule": rejection.red_line or code,
                "mark": rejection.mark,
                "when": rejection.when,
            }
            for code, rejection in rules.REJECTIONS.items()
        ],
        "warnings": [
            {"code": code, "mark": clause.mark, "sentence": clause.sentence}
            for code, clause in rules.WARNINGS.items()
        ],
        "vectors": [
            {
                "profile": name,
                "description": description,
                **_request(vector),
                "expect": _record(profile, vector),
            }
            for name, profile in profiles.items()
            for description, vector in vectors(profile)
        ],
    }


def _profile(profile: Profile) -> Json:
    return {
        "title": profile.title,
        "statuses": profile.statuses,
        "has_turn": profile.has_turn,
        "red_lines": profile.red_lines,
        "reason_kinds": list(dict.fromkeys([rules.REASON_KIND, *profile.reason_kinds])),
        "accepted_status": profile.accepted_status,
        "replies": profile.replies,
        "callbacks": {
            name: {
                "role": callback.role,
                "callback_kind": rules.CALLBACK_KINDS[callback.role],
                "path": profile.path(name),
                "requires": callback.requires,
                "match": callback.match,
            }
            for name, callback in profile.callbacks.items()
        },
        "rules": [
            {
                "id": rule.id,
                "from": rule.sources,
                "callback": rule.callback,
                "to": rule.to,
                "effect": rule.effect,
                "mark": rule.mark,
                "sentence": rule.sentence,
            }
            for rule in profile.rules
        ],
    }


def _request(vector: Vector) -> Json:
    try:
        body, encoding = vector.body.decode(), "utf-8"
    except UnicodeDecodeError:
        body, encoding = base64.b64encode(vector.body).decode(), "base64"
    run = vector.run
    return {
        "run": run
        and {"id": run.id, "status": run.status, "task_id": run.task_id, "token": run.token},
        "callback": vector.callback,
        "path": vector.path,
        "headers": vector.headers,
        "body": body,
        "body_encoding": encoding,
        "fill": vector.fill and vector.fill._asdict(),
    }


def _record(profile: Profile, vector: Vector) -> Json:
    outcome = profile.decide(
        vector.run, vector.callback, vector.headers, vector.filled_body, path=vector.path
    )
    warnings = sorted({warning["code"] for warning in outcome.warnings})
    expect: Json = {
        "effect": outcome.effect,
        "status": outcome.status,
        "http_status": outcome.http_status,
        "rule": outcome.rule,
        "mark": outcome.mark,
        "code": outcome.refusal and outcome.refusal.code,
        "warnings": warnings,
    }
    if "token_in_body" in warnings:
        expect["payload"] = outcome.payload
    return expect
