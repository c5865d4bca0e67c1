"""Draw a busy day from a seed. This module does no I/O.

Values and faults are dealt like cards, so every day has each of them. The seed decides which task
gets which, with what story, and in what order. Ids and tokens are never drawn from the seed,
because a service remembers them when a day is replayed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from receivers.conformance.sender.generated import JOBS
from receivers.conformance.sender.scenario import Condition, SenderScenario
from receivers.contract.profile import Profile
from receivers.contract.rules import PLATFORM_TERMINAL, Role

Card = TypeVar("Card")
Transitions = Sequence[tuple[str, str]]  # Each is a verb and an actor.
Start = Literal["at-once", "after-first-attempt", "after-all-others"]

_AGENT_FAILS: Transitions = [("fail", "agent")]
_USER_CANCELS: Transitions = [("cancel", "user")]
_COMPLETES: Transitions = [("complete", "agent")]
# No listed case has these, so an adapter may not know them.
_RARE: list[Transitions] = [[("fail", "user")], [("cancel", "platform")]]
_FAILURES: list[Transitions] = [
    [],
    _AGENT_FAILS,
    _USER_CANCELS,
    [("fail", "platform")],
    [("cancel", "agent")],
    [("cancel", "user"), ("complete", "agent")],
    [("fail", "platform"), ("complete", "agent")],
    [("fail", "agent"), ("cancel", "user")],
]
_CALLBACKS_BEFORE_FAILURE: list[list[Role]] = [
    *([] for _ in range(4)),
    ["update"],
    ["result"],
    ["failed"],
    ["update", "result"],
]
_CALLBACKS_BEFORE_SUCCESS: list[list[Role]] = [[], ["result"], ["update", "result"]]

IN_OUTAGE = 10  # These come in a row, so that the host seems to fail every attempt.
SUCCEEDING = 4
HEALTHY = 3
# No run fails more than twice outside an outage. A slow backoff would make a third retry late.
_PASSING_FAULTS: list[list[dict[str, Any]]] = [
    [{"status": 504, "times": 2}],
    [{"status": 520}, {"status": 500}],
    [{"status": 502}, {"status": 503}],
    [{"status": 429, "retry_after": 1}, {"status": 408}],
    [{"status": 503, "retry_after": 2}],
    [{"status": 507}, {"drop": "before"}],
    [{"drop": "before"}, {"status": 502}],
    [{"drop": "after"}],
    [{"delay": 1}],
    [{"delay": 1.5}],
]
_REFUSALS = (401, 404, 410)  # Each is about one run, and must not stop the host's other notices.

TOKEN_LENGTHS = (2000, 2000, 1100, 600, 300)
WITH_QUERY = 5


class Summary(NamedTuple):
    about: str
    text: str
    transitions: Transitions = _AGENT_FAILS


def _ugly_summaries() -> list[Summary]:
    # The two of a pair differ by one character at each end. So a cut at any length, in bytes or in
    # UTF-16 units and from either end, splits an emoji in one of them.
    emoji = [
        Summary(f"{count:,} emoji", f"{pad}{'😀' * count}{pad}")
        for count in (3_000, 270_000)
        for pad in ("", "!")
    ]
    return [
        *emoji,
        Summary("a NUL", "tool_error: the file starts with PK\0\0 and is not text"),
        Summary("a NUL", "pasted from a terminal\0 by mistake", _USER_CANCELS),
        Summary("half an emoji", "output_error: the reply was cut at \ud83d"),
        Summary("Chinese and emoji", "构建失败 🚧 请检查依赖 👩‍💻 café"),
        Summary("quotes and line breaks", 'can\'t open "C:\\new\\a.txt"\r\n\t100%s {0} $& $1 <b>'),
        Summary("a terminal's colours", "test_error: \x1b[31m3 tests failed\x1b[0m in the suite"),
        Summary("a stack trace of 200 kB", '  File "agent.py", line 63, in run_step\n' * 5000),
    ]


@dataclass(eq=False)
class DayTask:
    succeeds: bool = False
    faults: Sequence[dict[str, Any]] = ()
    network: Condition | None = None
    start: Start = "at-once"
    shares_run_id_with: "DayTask | None" = None  # If so, it belongs to a second caller.
    # These are dealt afterwards.
    transitions: Transitions | None = None
    summary: Summary | None = None
    token_length: int | None = None
    has_query: bool = False
    number: int = 0
    mark: str = ""  # Its summaries start with this, and no other task's do.
    profile: Profile = field(init=False, repr=False)
    scenario: SenderScenario = field(init=False, repr=False)

    @property
    def is_rare(self) -> bool:
        return self.transitions in _RARE


def draw(seed: int, profiles: Sequence[Profile]) -> list[DayTask]:
    """The day's tasks, in the order in which they start."""
    random = Random(seed)
    failing_to_the_end = DayTask(faults=[{"status": 500, "times": 1_000_000}], transitions=[])
    neighbour = DayTask(start="after-first-attempt")
    in_outage = [DayTask(network="outage") for _ in range(IN_OUTAGE)]
    succeeding = [DayTask(succeeds=True) for _ in range(SUCCEEDING)]
    delivered = [
        *(DayTask() for _ in range(HEALTHY)),
        *(DayTask(faults=faults) for faults in _PASSING_FAULTS),
        DayTask(faults=[{"status": 503}], network="stale-connection"),
    ]
    others = [
        *(DayTask(faults=[{"status": status}]) for status in _REFUSALS),
        *(DayTask(transitions=transitions) for transitions in _RARE),
    ]
    # These take a run id while the first caller's notice for it is still waiting.
    sharing = [
        DayTask(shares_run_id_with=in_outage[-1]),
        DayTask(shares_run_id_with=in_outage[-2], succeeds=True),
    ]
    # When these start, the first task's run is the only one that is still failing.
    last = [
        DayTask(start="after-all-others", shares_run_id_with=earlier)
        for earlier in (None, neighbour, succeeding[0])
    ]
    # Those that succeed start early, so that the rest of the day is spent watching them.
    middle = [*_shuffled(random, [*sharing, *succeeding]), *_shuffled(random, delivered + others)]
    tasks = [failing_to_the_end, neighbour, *in_outage, *middle, *last]

    _deal_values(random, [*in_outage, *delivered])
    _deal_stories(random, tasks, profiles)
    return tasks


def _deal_values(random: Random, tasks: list[DayTask]) -> None:
    for task, summary in zip(_shuffled(random, tasks), _ugly_summaries(), strict=False):
        task.summary, task.transitions = summary, summary.transitions
    for task, length in zip(_shuffled(random, tasks), TOKEN_LENGTHS, strict=False):
        task.token_length = length
    for task in random.sample(tasks, WITH_QUERY):
        task.has_query = True


def _deal_stories(random: Random, tasks: list[DayTask], profiles: Sequence[Profile]) -> None:
    failures, jobs = _deck(random, _FAILURES), _deck(random, list(JOBS))
    before_failure = _deck(random, _CALLBACKS_BEFORE_FAILURE)
    before_success = _deck(random, _CALLBACKS_BEFORE_SUCCESS)
    for number, task in enumerate(tasks, 1):
        task.number, task.mark = number, f"[step {random.getrandbits(32):08x}]"
        task.profile = random.choice(profiles)
        if first := task.shares_run_id_with:
            task.profile = next((p for p in profiles if p is not first.profile), first.profile)
        if task.transitions is None:
            task.transitions = _COMPLETES if task.succeeds else next(failures)
        roles, job = next(before_success if task.succeeds else before_failure), next(jobs)
        if number == 1:  # The day needs its notice, so it has the story that every sender knows.
            roles, job = [], "failed"
        task.scenario = _scenario(task, list(filter(task.profile.callback_for, roles)), job)


def _scenario(task: DayTask, roles: list[Role], job: str) -> SenderScenario:
    story: list[dict[str, Any]] = [{"event": "agent.callback", "role": role} for role in roles]
    words = [f"the agent posts {task.profile.callback_for(role)}" for role in roles]
    for verb, actor in task.transitions or ():
        text = task.summary.text if task.summary else f"the {actor} chose to {verb} the task"
        summary = None if verb == "complete" else f"{task.mark} {text}"
        story.append({"event": f"transition.{verb}", "actor": actor, "summary": summary})
        words.append(f"transition.{verb} by the {actor}")
    story.append({"event": f"job.{job}", "exit_code": JOBS[job]})
    scenario = {
        "title": ", then ".join([*words, f"job.{job}"]),
        "story": story,
        "faults": [{"callback": PLATFORM_TERMINAL, **fault} for fault in task.faults],
        "network": task.network,
    }
    return msgspec.convert(scenario, SenderScenario)


def _shuffled(random: Random, cards: Sequence[Card]) -> list[Card]:
    return random.sample(cards, len(cards))


def _deck(random: Random, cards: Sequence[Card]) -> Iterator[Card]:
    """Every card comes once before any comes again."""
    while True:
        yield from _shuffled(random, cards)
