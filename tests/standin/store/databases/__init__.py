"""Dumps of databases that each schema wrote, each beside what the control API said of it then."""

from pathlib import Path

from tests.helpers import request

FOLDER = Path(__file__).parent


def contents(server):
    """All that the control API tells, less the server's address."""

    def get(path):
        return request("GET", f"{server.url}/_control/{path}")

    runs = get("runs").json()["runs"]
    for run in runs:
        del run["callbacks"]
        run["diagnostics"] = get(f"runs/{run['id']}").json()["diagnostics"]  # uncut
        run["events"] = get(f"runs/{run['id']}/events").json()["events"]
        for event in run["events"]:
            body = get(f"runs/{run['id']}/events/{event['seq']}/body")
            event["body"] = body.data.decode() if body.status == 200 else None
    return {"runs": runs, "unmatched": get("unmatched").json()["unmatched"]}
