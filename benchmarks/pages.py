"""The pages on a large database, against one with just enough data to fill the same pages."""

from statistics import median

from benchmarks import contenders as them
from benchmarks.measure import started

PAGES = {"the run list": "/", "open runs": "/?open=true", "a run's page": "/runs/{id}"}
# A search that finds nothing reads every run, so it is the slowest kind.
SEARCHES = {"ASCII letters": "/?q=absent", "accented letters": "/?q=%C3%A9t%C3%A9"}


def rows(folder, rounds):
    with (
        started(them.ours(folder, stored=100_000, events_each=10)) as full,
        started(them.ours(folder, loaded=50, events_each=10)) as small,
    ):
        for name, path in PAGES.items():
            ratios = []
            for number in range(rounds):
                paths = [path.format(id=f"r{2 + (number * 7 + n) % 48}") for n in range(40)]
                pairs = [(small.page_ms(each), full.page_ms(each)) for each in paths]
                ratios.append(median(a for a, _ in pairs) / median(b for _, b in pairs))
            yield f"speed of {name}: 1,000,000 events / 500", ">= 0.9", ratios
        for name, path in SEARCHES.items():
            times = [median(full.page_ms(path) for _ in range(5)) for _ in range(rounds)]
            yield f"a search of 100,000 runs that finds nothing, with {name}, ms", "", times
