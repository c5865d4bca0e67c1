"""Turn a scenario into the document that an adapter reads, and open the runs that it names."""

import secrets

from receivers.client import Client, run_path
from receivers.conformance.sender.scenario import SenderScenario
from receivers.contract import samples
from receivers.contract.profile import Profile
from receivers.contract.story import Caller, Script, StoryEvent, TaskIds


def prepare(
    client: Client,
    name: str,
    scenario: SenderScenario,
    profile: Profile,
    *,
    caller_run_id: str | None = None,
    token: str | None = None,
) -> Script:
    """The receiver makes up the run's id and its token, unless they are given."""
    service_token = _fresh("svc")
    task, caller = _open_run(client, profile, service_token, caller_run_id, token)
    story = []
    for step in scenario.story:
        callback, body, sibling = step.callback_on(profile), None, None
        if callback:
            body = samples.body(profile, callback, task.task_id, caller.caller_run_id, step.body)
        if step.event == "sibling.started":
            sibling = _open_run(client, profile, service_token)
        story.append(
            StoryEvent(
                step.event,
                callback,
                body,
                step.actor,
                step.summary,
                step.exit_code,
                task=sibling[0] if sibling else None,
                caller=sibling[1] if sibling else None,
                when=step.when,
            )
        )
    return Script(
        version=2 if scenario.features else 1,
        scenario=name,
        task=task,
        service_token=service_token,
        caller=caller,
        story=story,
    )


def _open_run(
    client: Client,
    profile: Profile,
    service_token: str,
    caller_run_id: str | None = None,
    token: str | None = None,
) -> tuple[TaskIds, Caller]:
    task_id, parent_task_id, job_id, run_id = map(_fresh, ("task", "task", "job", "run"))
    decoys = {"parent_task_id": parent_task_id, "job_id": job_id, "service_token": service_token}
    run = client.create_run(
        profile.name, id=caller_run_id, token=token, task_id=task_id, decoys=decoys
    )
    return TaskIds(task_id, parent_task_id, job_id, run_id), Caller(
        profile=profile.name,
        caller_run_id=run.id,
        token=run.token,
        callbacks=run.callbacks,
        control_url=f"{client.url}/_control{run_path(run.id)}",
    )


def _fresh(prefix: str) -> str:
    """A sender cannot pass by remembering this id, or after changing its letter case."""
    return f"{prefix}_{secrets.token_hex(4)}Ab{secrets.token_hex(4)}"
