"""Drive a sender through one scenario, and collect what the receivers saw."""

import secrets

from receivers.client import Client, run_path
from receivers.conformance.adapter_process import Adapter
from receivers.conformance.results import Result
from receivers.conformance.sender import judging
from receivers.conformance.sender.scenario import SenderScenario
from receivers.protocol import jsontext, timeline
from receivers.protocol.contract import PLATFORM_TERMINAL
from receivers.protocol.profile import Profile
from receivers.protocol.story import SKIP_EXIT_CODE, Caller, Script, TaskIds


def prepare(client: Client, name: str, scenario: SenderScenario, profile: Profile) -> Script:
    """Open a run with fresh ids, so that a sender cannot pass by remembering any."""
    task_id, parent_task_id, job_id, run_id, service_token = (
        f"{prefix}_{secrets.token_hex(4)}Ab{secrets.token_hex(4)}"  # both letter cases, always
        for prefix in ("task", "task", "job", "run", "svc")
    )
    run = client.create_run(
        profile.name,
        task_id=task_id,
        decoys={"parent_task_id": parent_task_id, "job_id": job_id, "service_token": service_token},
        faults=scenario.faults,
    )
    return Script(
        version=1,
        scenario=name,
        task=TaskIds(task_id, parent_task_id, job_id, run_id),
        service_token=service_token,
        caller=Caller(
            profile=profile.name,
            caller_run_id=run.id,
            token=run.token,
            callbacks=run.callbacks,
            control_url=f"{client.url}/_control{run_path(run.id)}",
        ),
        story=[step.told_to(profile, task_id, run.id) for step in scenario.story],
    )


def play(
    client: Client, adapter: Adapter, name: str, scenario: SenderScenario, profile: Profile
) -> Result:
    """Nothing else may be using the client's receivers meanwhile."""
    script = prepare(client, name, scenario, profile)
    run_id = script.caller.caller_run_id
    with adapter.start(jsontext.dumps(script).encode()) as started:
        code = adapter.wait(started)

    run, events = client.get_run(run_id), client.events(run_id)
    notices = [event for event in events if event.callback == PLATFORM_TERMINAL]
    seen = judging.Seen(
        script=script,
        run=run,
        events=events,
        notices=notices,
        bodies={
            event.seq: client.event_body(run_id, event.seq)
            for event in notices[: judging.MAX_NOTICES]
            if event.body_size is not None
        },
        # The receivers are this case's alone, so it sent whatever went astray since then.
        astray=[each for each in client.unmatched() if each.received_at >= run.created_at],
        cut_off=code is None,
    )
    output = started.stdout.last_lines(script.service_token)
    result = Result(timeline=timeline.lines(events), output=output)
    # Patience with a receiver that never recovers is not a hang.
    patient = scenario.expect.notice == "abandoned" and len(notices) > 1
    if code is None and not patient:
        result.error = (
            f"the adapter was still running after {adapter.timeout:g} s, and its process group was "
            "ended. If it is only slow, raise --timeout."
        )
    elif code == SKIP_EXIT_CODE:
        result.skipped = f"the adapter exited {SKIP_EXIT_CODE}"
    elif code:
        ended = f"exited {code}" if code > 0 else f"was killed by signal {-code}"
        result.error = (
            f"the adapter {ended}. It must exit 0, delivered or not, or 77 to skip. "
            "If it cannot run beside itself, pass --jobs 1."
        )
    else:
        result.findings = judging.judge(scenario, seen)
    return result
