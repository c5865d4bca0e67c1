"""Write gauges to a file, for the textfile collector of Prometheus's node exporter."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from receivers.support.errors import SetupError
from receivers.support.text import quote


class Gauge(NamedTuple):
    name: str
    meaning: str
    value: float
    labels: Mapping[str, str] = {}


def write(file: Path, prefix: str, source: str, gauges: Iterable[Gauge]) -> None:
    """Replace the file in one step, so that a collector never reads half of it.

    Every series gets the label `source`. Of two files with the same series, the node exporter
    serves only the first.
    """
    import prometheus_client as client

    registry, families = client.CollectorRegistry(), dict[str, client.Gauge]()
    for name, meaning, value, own_labels in gauges:
        labels = {**own_labels, "source": source}
        if name not in families:
            families[name] = client.Gauge(name, meaning, labels, prefix, registry=registry)
        families[name].labels(**labels).set(value)
    try:
        if file.exists() and not file.is_file():  # A pipe or a device must not be replaced.
            file.write_bytes(client.generate_latest(registry))
        else:
            file.parent.mkdir(parents=True, exist_ok=True)
            client.write_to_textfile(str(file.resolve()), registry)
    except OSError as error:
        raise SetupError(f"{quote(str(file))} cannot be written: {error.strerror}.") from None
