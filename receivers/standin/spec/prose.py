"""The paragraphs that the page and the Markdown share. Backticks mark code."""

INTRO = (
    "Mai and MB hand tasks to Tobatsu, which runs agents. For each task, the caller opens a run "
    "and gives Tobatsu the run's callback URLs and a token. The agent reports through business "
    "callbacks: an update, a result or a failure. Tobatsu itself sends the notice, "
    "`platform_terminal`, so that the run of a failed task is closed even if the agent never "
    "reports anything."
)

MARKS = {
    "agreed": "Mai, MB and Tobatsu settled it on 2026-05-29.",
    "assumed": "This project chose it. We have never seen the code of the real services.",
    "configured": "It comes from a flag or from the config file.",
}

LESSONS = {
    "What is the same": (
        "A run starts as `running`. The first result, failure or notice closes it. Any later "
        "callback changes nothing. We call that event only, and MB calls it secondary. Our "
        "receivers accept and record every late callback. For the real ones, less is agreed. Both "
        "answer 2xx to a late notice, and Mai records a late callback. That MB records one, and "
        "how either answers a late business callback, are assumed."
    ),
    "What differs": (
        "Mai takes progress updates. An update makes the run `partial`, which is still open, so "
        "a notice after an update still closes the run. MB takes no updates, and it has a turn. "
        "MB refuses a notice with a wrong token, state, reason kind or task id. These are the four "
        "red lines, and we assume that Mai enforces them too."
    ),
    "What a turn is": (
        "A turn is a second thing that MB keeps open while it waits for a task. All that we know "
        "is that the notice closes the run and its turn together (agreed), so a lost notice leaves "
        "both open. We assume that `result` and `failed` close the turn too, and that Mai has none."
    ),
    "Why cancelled ends as failed": (
        "A run has only two closed statuses, `done` and `failed`, and a cancelled task is not "
        "done. So a notice whose `state` is `cancelled` closes the run as `failed` (agreed). The "
        "run keeps that `state` among its diagnostics, so you can still tell the two apart."
    ),
}

EXAMPLES = (
    "Each example shows what these receivers answer. In all of them, the path, a business "
    "callback's body and the whole reply are assumed, except for the status codes of MB's "
    "red lines."
)
CONFIGURED_EXAMPLES = (
    "Each example shows what these receivers answer. The table of differences says which paths, "
    "bodies and replies come from the config file. The other paths, business bodies and replies "
    "are assumed, except for the status codes of MB's red lines."
)
VECTORS = (
    "To port these rules to another language, test your code against the vectors that "
    "`receivers spec --json` writes."
)
RED_LINES = (
    "A receiver refuses a notice that breaks one of these four rules. The mark beside a "
    "receiver's name says whether we know that it enforces the rule."
)
ENDINGS = (
    "The first of these events ends a task, and no later one changes its state. The task's state "
    "alone decides whether the notice is due. So after `transition.fail` it is due even if the job "
    "then succeeds, as it did in incident 63e5."
)
SENDER_RULES = (
    "A sender must also keep the red lines. The examples come from the reference sender, and "
    "`receivers check-sender` checks your sender against the same rules."
)
REJECTIONS = (
    "A callback is checked in this order, whether its run is open or closed. The order and the "
    "code names are assumed. A rejection never changes the run."
)
WARNINGS = (
    "We do not know whether the real receivers refuse these. They are accepted here, and the "
    "run's timeline carries a warning. So does the reply, unless a config file replaces its body."
)
ASSUMPTIONS = (
    "The agreement says nothing about these. Whatever is marked assumed, here or above, is our "
    "own choice."
)
QUESTIONS = "Each list is complete by itself, so you can send it to its team as it is."
OWN_ERRORS = "These errors come from this project's own routes. They are not part of the contract."
