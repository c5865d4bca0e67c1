"""What the receivers can do, without HTTP: keep runs, receive callbacks, wait."""

import secrets
from collections.abc import Mapping

import msgspec

from receivers.core import faults, reception, validators
from receivers.core.records import Attempt, RunRecord, now
from receivers.protocol.api import Decoys, Event, NewRun, RunPatch, RunQuery, Unmatched
from receivers.protocol.contract import REASON_KIND, Flaw, Rejection
from receivers.protocol.profile import Profile
from receivers.protocol.settings import Settings
from receivers.service.waiting import Seat, WaitingRoom
from receivers.store import Store
from receivers.support import tokens
from receivers.support.text import either, quote


class Service:
    def __init__(self, settings: Settings, profiles: Mapping[str, Profile], store: Store) -> None:
        self.settings = settings
        self.profiles = profiles
        self.store = store
        self.reason_kinds = (REASON_KIND, *settings.reason_kinds)
        self.room = WaitingRoom(store.still_open)

    def create_run(self, new: NewRun, *, can_drop: bool) -> tuple[RunRecord, str]:
        """The run, and the only clear copy of its token."""
        faults.check(new.faults, self._profile(new.profile), can_drop)
        token = new.token or tokens.mint()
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
            raise Rejection(
                "run_exists", f"id {quote(run.id)} is in use. Choose another, or leave it out."
            )
        return run, token

    def run(self, run_id: str, *, brief: bool = False) -> RunRecord:
        run = self.store.run(run_id, brief=brief)
        if run is None:
            raise _no_such_run(run_id)
        return run

    def runs(self, query: RunQuery) -> tuple[list[RunRecord], int | None]:
        if query.profile is not None:
            self._profile(query.profile)
        return self.store.runs(query)

    def patch_run(self, run_id: str, patch: RunPatch, *, can_drop: bool) -> RunRecord:
        def change(run: RunRecord) -> None:
            if patch.faults is not msgspec.UNSET:
                faults.check(patch.faults, self.profiles[run.profile], can_drop)
                run.faults = patch.faults
            if patch.decoys is not msgspec.UNSET:
                _set_decoys(run, patch.decoys)
            if patch.task_id is not msgspec.UNSET:
                # A first binding changes nothing that an accepted callback was checked against.
                if run.accepted and run.task_id not in (None, patch.task_id):
                    raise Rejection(
                        "task_id_locked",
                        f"task_id must stay {quote(run.task_id, 256)}, because a callback was "
                        f"accepted under it. Create a new run for {quote(patch.task_id)}.",
                    )
                run.task_id = patch.task_id

        self.store.change_run(run_id, change)
        return self.run(run_id)

    def renew_token(self, run_id: str) -> str:
        """Replace the run's token, and return the only clear copy of the new one."""
        token = tokens.mint()

        def change(run: RunRecord) -> None:
            run.token_hash = tokens.digest(token)

        self.store.change_run(run_id, change)
        return token

    def delete_run(self, run_id: str) -> None:
        if not self.store.delete_run(run_id):
            raise _no_such_run(run_id)
        self.room.wake([run_id])

    def receive(self, attempt: Attempt, seat: Seat) -> tuple[Event | None, Rejection | None]:
        """Apply a callback, and return once that is on disk. A delay fault takes the seat."""
        profile = self.profiles.get(attempt.profile)
        event, _, rejection = self.store.journal(
            attempt.run_id,
            lambda run: reception.receive(profile, run, attempt, self.reason_kinds, seat.take),
        )
        if event and event.effect == "closed":
            self.room.wake([attempt.run_id])
        return event, rejection

    def wait(self, run_id: str, seconds: float) -> RunRecord:
        run = self.run(run_id)
        if run.closed_by or not seconds:
            return run
        self.room.wait(run_id, seconds)
        return self.run(run_id)

    def note_unmatched(
        self, method: str, path: str, user_agent: str | None, token: str | None, why: Rejection
    ) -> None:
        self.store.add_unmatched(
            Unmatched(
                method=validators.storable(method, token),
                path=validators.storable(path, token),
                http_status=why.status,
                code=why.code,
                user_agent=user_agent and validators.storable(user_agent, token),
                received_at=now(),
            )
        )

    def _profile(self, name: str) -> Profile:
        if name not in self.profiles:
            detail = f"profile is {quote(name)}. Name {either(self.profiles)}."
            raise Rejection.listing([Flaw("invalid_request", "profile", detail)])
        return self.profiles[name]


def _set_decoys(run: RunRecord, decoys: Decoys) -> None:
    for name, value in msgspec.to_builtins(decoys).items():
        if value is None:
            run.decoys.pop(name, None)
        else:
            run.decoys[name] = tokens.digest(value) if name == "service_token" else value


def _no_such_run(run_id: str) -> Rejection:
    return Rejection(
        "unknown_run",
        f"There is no run {quote(tokens.redact(run_id))}. GET /_control/runs lists them.",
    )
