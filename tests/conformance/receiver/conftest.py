import pytest

from receivers.conformance.receiver import network, steps, subject
from receivers.conformance.receiver.day import playing
from tests.helpers import PROFILES

SHIPPED = steps.load(steps.SHIPPED, PROFILES, list(PROFILES))


@pytest.fixture(autouse=True)
def shipped_scenarios_are_read_once(monkeypatch):
    load = steps.load
    monkeypatch.setattr(
        steps,
        "load",
        lambda folder, *rest: SHIPPED if folder is steps.SHIPPED else load(folder, *rest),
    )


@pytest.fixture(autouse=True)
def short_pauses_and_few_rounds(monkeypatch):
    """A planted race does not depend on timing. `make bench` plays every round on the stand-in."""
    scripts = steps.scripts

    def with_two_rounds(*arguments):
        return [each._replace(rounds=min(each.rounds, 2)) for each in scripts(*arguments)]

    monkeypatch.setattr(steps, "scripts", with_two_rounds)
    monkeypatch.setattr(subject, "RETRY_SECONDS", 0)
    monkeypatch.setattr(playing, "CRASHES", 1)
    monkeypatch.setattr(network, "PAUSES", (0, 0, 0.01))
    monkeypatch.setattr(network, "BETWEEN_PIECES", 0.01)
