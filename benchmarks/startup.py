"""The time from starting a server to its first 200."""

from benchmarks import contenders as them
from benchmarks.measure import started


def rows(folder, rounds):
    them.install_peers()

    def seconds(contender, first_200=None):
        with started(contender, first_200) as server:
            return server.start_seconds

    ours, wiremock, stateless = (
        them.ours(folder),
        them.wiremock(folder, 1000),
        them.wiremock(folder, 0),
    )
    loaded = [seconds(ours) / seconds(wiremock) for _ in range(rounds)]
    yield "start to first 200, 1,000 runs: ours / WireMock", "<= 0.33", loaded
    new = [
        seconds(them.ours(folder, stored=0), "/healthz") / seconds(stateless) for _ in range(rounds)
    ]
    yield "start to first 200: ours, migrating a new database / WireMock, one stub", "<= 0.33", new
