SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.events (
    run_number bigint NOT NULL,
    seq bigint NOT NULL,
    callback text NOT NULL,
    effect text NOT NULL,
    http_status integer,
    code text,
    rule text NOT NULL,
    mark text NOT NULL,
    detail text,
    warnings text,
    fault text,
    status_before text NOT NULL,
    status_after text NOT NULL,
    user_agent text,
    body_size bigint,
    received_at timestamp with time zone NOT NULL,
    body bytea
);
CREATE TABLE public.runs (
    number bigint NOT NULL,
    id text NOT NULL,
    profile text NOT NULL,
    status text NOT NULL,
    task_id text,
    token_hash text NOT NULL,
    reason_kinds text,
    decoys text,
    faults text,
    last_seq bigint NOT NULL,
    accepted bigint NOT NULL,
    refused bigint NOT NULL,
    unauthenticated bigint NOT NULL,
    closed_by text,
    created_at timestamp with time zone NOT NULL,
    closed_at timestamp with time zone,
    brief_diagnostics text,
    long_diagnostics text
);
CREATE SEQUENCE public.runs_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.runs_number_seq OWNED BY public.runs.number;
CREATE TABLE public.unmatched (
    number bigint NOT NULL,
    method text NOT NULL,
    path text NOT NULL,
    http_status integer NOT NULL,
    code text NOT NULL,
    user_agent text,
    received_at timestamp with time zone NOT NULL
);
CREATE SEQUENCE public.unmatched_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.unmatched_number_seq OWNED BY public.unmatched.number;
ALTER TABLE ONLY public.runs ALTER COLUMN number SET DEFAULT nextval('public.runs_number_seq'::regclass);
ALTER TABLE ONLY public.unmatched ALTER COLUMN number SET DEFAULT nextval('public.unmatched_number_seq'::regclass);
INSERT INTO public.alembic_version VALUES ('0001');
INSERT INTO public.events VALUES (1, 1, 'delivery_update', 'faulted', 429, 'injected_fault', 'injected_fault', 'assumed', 'A fault was set on this run (forced 429). Nothing was applied.', NULL, '{"status": 429, "retry_after": 1}', 'running', 'running', 'tests/1', 53, '2026-12-26 03:03:23.345496+08', '\x7b227461736b5f6964223a20227461736b5f5265616c3131222c202274657874223a20227374657020313220697320646f6e65227d');
INSERT INTO public.events VALUES (1, 2, 'delivery_update', 'updated', 200, NULL, 'mai-update', 'agreed', NULL, '[{"code": "missing_user_agent", "detail": "There is no User-Agent. Send your service''s name.", "mark": "assumed"}]', NULL, 'running', 'partial', NULL, 26, '2026-12-26 03:03:23.360524+08', '\xefbbbf7b226e223a20393030373139393235343734303939337d');
INSERT INTO public.events VALUES (1, 3, 'platform_terminal', 'rejected', 401, 'invalid_token', 'token', 'assumed', 'The token in Authorization is not this run''s. Send the token that this run was created with, as `Authorization: Bearer <token>`.', NULL, NULL, 'partial', 'partial', 'tests/1', NULL, '2026-12-26 03:03:23.371114+08', NULL);
INSERT INTO public.events VALUES (1, 4, 'platform_terminal', 'rejected', 422, 'unknown_reason_kind', 'reason-kind', 'assumed', 'terminal_reason_kind is "agent_failed", which is outside the closed set. Send "terminal_without_agent_completion", or, if the real receiver takes this kind, add it with --reason-kind.', NULL, NULL, 'partial', 'partial', 'tests/1', 374, '2026-12-26 03:03:23.381261+08', '\x7b227461736b5f6964223a20227461736b5f5265616c3131222c202274797065223a2022746f62617473752e706c6174666f726d5f7465726d696e616c222c202263616c6c6261636b5f6b696e64223a2022706c6174666f726d5f7465726d696e616c222c202272756e5f6964223a202272756e5f3134222c202263616c6c65725f72756e5f6964223a20226661696c6564222c20227374617465223a20226661696c6564222c20227465726d696e616c5f726561736f6e5f6b696e64223a20226167656e745f6661696c6564222c20227465726d696e616c5f6163746f72223a20226167656e74222c20227465726d696e616c5f6576656e745f74797065223a20227472616e736974696f6e2e6661696c222c20227465726d696e616c5f73756d6d617279223a2022696e7465726e616c5f6572726f723a20746865207363726970742072616973656420616e20657863657074696f6e222c202272756e6e65725f737461747573223a202273756363657373227d');
INSERT INTO public.events VALUES (1, 5, 'platform_terminal', 'closed', 200, NULL, 'mai-platform', 'agreed', NULL, NULL, NULL, 'partial', 'failed', 'tests/1', 1488, '2026-12-26 03:03:23.391587+08', '\x7b227461736b5f6964223a20227461736b5f5265616c3131222c202274797065223a2022746f62617473752e706c6174666f726d5f7465726d696e616c222c202263616c6c6261636b5f6b696e64223a2022706c6174666f726d5f7465726d696e616c222c202272756e5f6964223a202272756e5f3135222c202263616c6c65725f72756e5f6964223a20226661696c6564222c20227374617465223a20226661696c6564222c20227465726d696e616c5f726561736f6e5f6b696e64223a20227465726d696e616c5f776974686f75745f6167656e745f636f6d706c6574696f6e222c20227465726d696e616c5f6163746f72223a20226167656e74222c20227465726d696e616c5f6576656e745f74797065223a20227472616e736974696f6e2e6661696c222c20227465726d696e616c5f73756d6d617279223a20225c75373863315c75373664385c75356466325c7536656531205c7530303030205c7564383364206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e6720222c202272756e6e65725f737461747573223a202273756363657373227d');
INSERT INTO public.events VALUES (1, 6, 'delivery_result', 'event_only', 200, NULL, 'mai-late', 'agreed', NULL, NULL, NULL, 'failed', 'failed', 'tests/1', 58, '2026-12-26 03:03:23.401908+08', '\x7b227461736b5f6964223a20227461736b5f5265616c3131222c2022726573756c74223a207b2274657874223a20226472616674203136227d7d');
INSERT INTO public.events VALUES (2, 1, 'result', 'closed', 200, NULL, 'mb-result', 'agreed', NULL, NULL, NULL, 'running', 'done', 'tests/1', 58, '2026-12-26 03:03:23.422384+08', '\x7b227461736b5f6964223a20227461736b5f5265616c3137222c2022726573756c74223a207b2274657874223a20226472616674203138227d7d');
INSERT INTO public.events VALUES (4, 1, 'delivery_update', 'updated', 200, NULL, 'mai-update', 'agreed', NULL, NULL, NULL, 'running', 'partial', 'tests/1', 48, '2026-12-26 03:03:23.44806+08', '\x7b227461736b5f6964223a20227461736b5f31222c202274657874223a20227374657020323120697320646f6e65227d');
INSERT INTO public.runs VALUES (1, 'failed', 'mai', 'failed', 'task_Real11', 'd1605d264f6b9a6f76c28af769b7ed8655aebd821ad30cc9cfac882be6ec2c62', NULL, '{"parent_task_id": "task_parent", "job_id": "job_7", "service_token": "8933c2f3ab5e575caec5804f4cfe93af68411415c4d40e7ddf5752698615f94d"}', NULL, 6, 3, 3, 1, 'platform_terminal', '2026-12-26 03:03:23.322311+08', '2026-12-26 03:03:23.391587+08', '{"state": "failed", "terminal_reason_kind": "terminal_without_agent_completion", "terminal_actor": "agent", "terminal_event_type": "transition.fail", "terminal_summary": "\u78c1\u76d8\u5df2\u6ee1 \u0000 \ud83d long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long l\u2026 (1,109 characters)", "runner_status": "success"}', '{"state": "failed", "terminal_reason_kind": "terminal_without_agent_completion", "terminal_actor": "agent", "terminal_event_type": "transition.fail", "terminal_summary": "\u78c1\u76d8\u5df2\u6ee1 \u0000 \ud83d long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long ", "runner_status": "success"}');
INSERT INTO public.runs VALUES (2, 'done', 'mb', 'done', 'task_Real17', 'd323c96eeb4575220b2f79876901e6a48fe8715092a48a09c9c5d3fed7d8c97e', NULL, '{"parent_task_id": "task_parent", "job_id": "job_7", "service_token": "8933c2f3ab5e575caec5804f4cfe93af68411415c4d40e7ddf5752698615f94d"}', NULL, 1, 1, 0, 0, 'result', '2026-12-26 03:03:23.413502+08', '2026-12-26 03:03:23.422384+08', NULL, NULL);
INSERT INTO public.runs VALUES (3, 'unbound', 'mb', 'running', NULL, '05452c61fc86b00bdd7ee2d0fe114d68a230adf3ec82d2a0df22dcdf00062512', NULL, '{"parent_task_id": "task_parent", "job_id": "job_7", "service_token": "8933c2f3ab5e575caec5804f4cfe93af68411415c4d40e7ddf5752698615f94d"}', NULL, 0, 0, 0, 0, NULL, '2026-12-26 03:03:23.432834+08', NULL, NULL, NULL);
INSERT INTO public.runs VALUES (4, 'open', 'mai', 'partial', 'task_1', 'beb2ac5b8d1462a9b2ec128fef9789ae55cf3f76dde5bb5b9b87b024b294cab2', '["agent_failed"]', '{"parent_task_id": "task_parent", "job_id": "job_7", "service_token": "8933c2f3ab5e575caec5804f4cfe93af68411415c4d40e7ddf5752698615f94d"}', '[{"callback": "platform_terminal", "status": 502}]', 1, 1, 0, 0, NULL, '2026-12-26 03:03:23.4417+08', NULL, NULL, NULL);
INSERT INTO public.unmatched VALUES (1, 'POST', '/astray', 404, 'unknown_route', 'tests/1', '2026-12-26 03:03:23.454623+08');
SELECT pg_catalog.setval('public.runs_number_seq', 4, true);
SELECT pg_catalog.setval('public.unmatched_number_seq', 1, true);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (run_number, seq);
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.unmatched
    ADD CONSTRAINT unmatched_pkey PRIMARY KEY (number);
CREATE INDEX open_runs ON public.runs USING btree (number) WHERE (closed_by IS NULL);
CREATE UNIQUE INDEX runs_by_id ON public.runs USING btree (id);
CREATE INDEX runs_by_status ON public.runs USING btree (status, number);
CREATE INDEX runs_by_task ON public.runs USING btree (task_id);
ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_run_number_fkey FOREIGN KEY (run_number) REFERENCES public.runs(number) ON DELETE CASCADE;
