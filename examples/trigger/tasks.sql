-- The whole of a small platform's state. trigger.sql adds all that it needs to tell its callers.
CREATE TABLE tasks (
  id text PRIMARY KEY,
  state text NOT NULL DEFAULT 'running',
  callback_url text,
  callback_token text,
  caller_run_id text,
  run_id text,
  ended_by text,
  end_event text,
  summary text,
  runner_status text
);
