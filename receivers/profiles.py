"""The profiles in use: Mai and MB, and whatever a config file changes or adds."""

from os import PathLike
from pathlib import Path

import mai_profile
import mb_profile
from receivers import config
from receivers.contract.profile import Profile

_BUILT_IN = {profile.name: profile for profile in (mai_profile.PROFILE, mb_profile.PROFILE)}


class Profiles(dict[str, Profile]):
    """Each profile under its name. `source` is the config file, if there is one."""

    source: Path | None = None


def load(source: str | PathLike[str] | Profiles | None = None) -> Profiles:
    """Raises ConfigError. Profiles that are already loaded are returned as they are."""
    if isinstance(source, Profiles):
        return source
    if not source:
        return Profiles(_BUILT_IN)
    profiles = Profiles(config.read(Path(source), _BUILT_IN))
    profiles.source = Path(source)
    return profiles
