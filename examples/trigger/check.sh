#!/usr/bin/env bash
# Runs check-sender on a platform that has only a trigger, beside `receivers outbox work`.
#
#   examples/trigger/check.sh postgresql://localhost/an_empty_database [FLAGS OF check-sender]
set -euo pipefail
here=$(dirname "$0")
export RECEIVERS_OUTBOX_DATABASE=${1:?Give the URL of an empty PostgreSQL database.}
shift

receivers outbox init
psql -Xq -v ON_ERROR_STOP=1 -f "$here/tasks.sql" -f "$here/trigger.sql" "$RECEIVERS_OUTBOX_DATABASE"

# In production, systemd or Kubernetes starts a worker again after a crash. Here, this loop does.
folder=$(mktemp -d)
export WORKER_PID_FILE=$folder/pid no_proxy=127.0.0.1
(
    trap 'kill "$worker"; wait "$worker"; exit' TERM
    while true; do
        receivers outbox work &
        worker=$!
        echo "$worker" >"$WORKER_PID_FILE"
        wait "$worker" || sleep 1
    done
) 2>"$folder/worker.log" &
supervisor=$!
trap 'kill "$supervisor"; wait; rm -r "$folder"' EXIT

receivers check-sender --log "$folder/worker.log" "$@" -- node "$here/adapter.mjs"
