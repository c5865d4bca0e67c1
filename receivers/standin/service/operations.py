"""What the receivers can do, without HTTP: keep runs, and wait for them to close."""

import secrets
from collections.abc import Callable, Mapping, Sequence

import msgspec

from receivers.contract import jsontext
from receivers.contract.profile import Profile
from receivers.contract.refusal import FieldError
from receivers.contract.rules import PLATFORM_TERMINAL, REASON_KIND
from receivers.control.api import Decoys, Fault, NewRun, RunPatch, RunQuery
from receivers.standin.errors import ControlError
from receivers.standin.records import RunRecord
from receivers.standin.service import faults
from receivers.standin.service.callbacks import Callbacks
from receivers.standin.service.waiting import Waits
from receivers.standin.settings import Settings
from receivers.standin.store import Store
from receivers.support import minted, tokens
from receivers.support.text import either, quote

MAX_RESULT = 64 * 1024  # Bytes of a closing body that a run shows as its `result`.


class Service:
    def __init__(self, settings: Settings, profiles: Mapping[str, Profile], store: Store) -> None:
        self.settings = settings
        self.profiles = profiles
        self.store = store
        self.reason_kinds = (REASON_KIND, *settings.reason_kinds)
        self.waits = Waits(store.still_open)
        self.callbacks = Callbacks(profiles, self.reason_kinds, store, self.waits)

    def create_run(self, new: NewRun, *, can_drop: bool) -> tuple[RunRecord, str]:
        """The run, and its token, which is not stored in clear."""
        _check_faults(new.faults, self._profile(new.profile), can_drop)
        token = new.token or minted.mint()
        run = RunRecord(
            id=new.id or f"gwr_{secrets.token_hex(10)}",
            profile=new.profile,
            task_id=f"task_{secrets.token_hex(8)}" if new.task_id is msgspec.UNSET else new.task_id,
            token_hash=tokens.digest(token),
            reason_kinds=new.reason_kinds,
            faults=new.faults,
        )
        _set_decoys(run, new.decoys or Decoys())
        if not self.store.add_run(run):
            raise ControlError(
                "run_exists", f"id {quote(run.id)} is in use. Choose another, or leave it out."
            )
        return run, token

    def run(self, run_id: str, *, brief: bool = False) -> RunRecord:
        run = self.store.run(run_id, brief=brief)
        if run is None:
            raise _no_such_run(run_id)
        return run

    def runs(self, query: RunQuery) -> tuple[list[RunRecord], int | None]:
        # A profile that is no longer configured may still have runs.
        name = query.profile
        if name is not None and not self.store.runs(RunQuery(limit=1, profile=name))[0]:
            self._profile(name)
        return self.store.runs(query)

    def patch_run(self, run_id: str, patch: RunPatch, *, can_drop: bool) -> RunRecord:
        def change(run: RunRecord) -> None:
            if patch.faults is not msgspec.UNSET:
                _check_faults(patch.faults, self._profile(run.profile), can_drop)
                run.faults = patch.faults
            if patch.decoys is not msgspec.UNSET:
                _set_decoys(run, patch.decoys)
            if patch.task_id is not msgspec.UNSET:
                # A first binding changes nothing that an accepted callback was checked against.
                if run.accepted and run.task_id not in (None, patch.task_id):
                    raise ControlError(
                        "task_id_locked",
                        f"task_id must stay {quote(run.task_id, 256)}, because a callback was "
                        f"accepted under it. Create a new run for {quote(patch.task_id)}.",
                    )
                run.task_id = patch.task_id

        self.store.change_run(run_id, change)
        return self.run(run_id, brief=True)

    def renew_token(self, run_id: str) -> str:
        """Replace the run's token, and return the new one, which is not stored in clear."""
        token = minted.mint()

        def change(run: RunRecord) -> None:
            run.token_hash = tokens.digest(token)

        self.store.change_run(run_id, change)
        return token

    def delete_run(self, run_id: str) -> None:
        if not self.store.delete_run(run_id):
            raise _no_such_run(run_id)
        self.waits.wake([run_id])

    def outcome(self, run: RunRecord) -> tuple[int, object]:
        """How many callbacks closed the run, and the body of the business callback that did."""
        # More is read than is shown, so that a token at the cut is still recognised.
        closings = self.store.closings(run, MAX_RESULT + 8192) if run.closed_by else []
        if not closings or run.closed_by == PLATFORM_TERMINAL:
            return len(closings), None
        start = masked(closings[-1], run)[:MAX_RESULT]
        try:
            return len(closings), jsontext.parse(start)
        except jsontext.MalformedJson:  # It was cut, so its start is given as text.
            return len(closings), start.decode(errors="replace")

    def body(self, run: RunRecord, seq: int) -> bytes:
        body = self.store.body(run, seq)
        if body is None:  # The run has just been deleted.
            raise _no_such_run(run.id)
        return masked(body, run)

    def wait(self, run_id: str, seconds: float, client_has_left: Callable[[], bool]) -> RunRecord:
        run = self.run(run_id, brief=True)
        if run.closed_by or not seconds:
            return run
        self.waits.wait(run_id, seconds, client_has_left)
        return self.run(run_id, brief=True)

    def _profile(self, name: str) -> Profile:
        if name not in self.profiles:
            detail = f"profile is {quote(name)}. Name {either(self.profiles)}."
            raise ControlError.listing([FieldError("invalid_request", "profile", detail)])
        return self.profiles[name]


def masked(stored: bytes, run: RunRecord) -> bytes:
    """A stored body, to be shown. Earlier releases stored a body with any tokens in it."""
    digests = {run.token_hash, run.decoys.get("service_token", "")}
    return minted.Mask(*minted.recognise(stored, digests)).in_body(stored)


def _check_faults(wanted: Sequence[Fault], profile: Profile, can_drop: bool) -> None:
    if errors := faults.errors_in(wanted, profile, can_drop):
        raise ControlError.listing(errors)


def _set_decoys(run: RunRecord, decoys: Decoys) -> None:
    for name, value in msgspec.to_builtins(decoys).items():
        if value is None:
            run.decoys.pop(name, None)
        else:
            run.decoys[name] = tokens.digest(value) if name == "service_token" else value


def _no_such_run(run_id: str) -> ControlError:
    return ControlError(
        "unknown_run",
        f"There is no run {quote(minted.redact(run_id))}. GET /_control/runs lists them.",
    )
