"""Every short sequence of callbacks. The profile's table says what each one must do."""

from collections.abc import Iterator, Sequence
from itertools import product

from receivers.conformance.receiver.scenario import CallbackStep, ReceiverScenario
from receivers.contract.profile import Profile

MAX_CALLBACKS = 3


def scenarios(profile: Profile) -> Iterator[tuple[str, ReceiverScenario]]:
    """Shortest first. The notice of a cancelled task counts as a callback of its own."""
    choices = {str(role): CallbackStep(role=role) for role in profile.roles.values()}
    choices["cancelled"] = CallbackStep(role="notice", body={"state": "cancelled"})
    for length in range(1, MAX_CALLBACKS + 1):
        for names in product(choices, repeat=length):
            title = f"The sequence {', '.join(names)}"
            steps = [choices[name] for name in names]
            yield f"sequence-{'-'.join(names)}", ReceiverScenario(title, [profile.name], steps)


def as_file(scenario: ReceiverScenario) -> str:
    return "\n".join([f'title = "{scenario.title}"', "steps = [", *_lines(scenario.steps), "]", ""])


def _lines(steps: Sequence[CallbackStep]) -> Iterator[str]:
    for step in steps:
        body = f', body = {{ state = "{step.body["state"]}" }}' if step.body else ""
        yield f'    {{ role = "{step.role}"{body} }},'
