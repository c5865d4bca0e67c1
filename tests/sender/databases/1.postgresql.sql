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
CREATE TABLE public.callback_outbox (
    task_id text NOT NULL,
    destination text NOT NULL,
    url text NOT NULL,
    token text NOT NULL,
    body text NOT NULL,
    created_at double precision NOT NULL,
    due_at double precision,
    lease text,
    attempts integer NOT NULL,
    first_attempt_at double precision,
    last_attempt_at double precision,
    last_error text
);
INSERT INTO public.callback_outbox VALUES ('dead', '127.0.0.1:1', 'http://127.0.0.1:1/dead?sig=a%2Fb', 'token-of-dead', '{"type": "tobatsu.platform_terminal", "callback_kind": "platform_terminal", "task_id": "dead", "run_id": null, "caller_run_id": "gwr_dead", "state": "failed", "terminal_reason_kind": "terminal_without_agent_completion", "terminal_actor": null, "terminal_event_type": null, "terminal_summary": "\u78c1\u76d8\u5df2\u6ee1", "runner_status": null}', 1779999999.9746354, NULL, NULL, 1, 1779999999.9801922, 1779999999.9801922, '401 Unauthorized');
INSERT INTO public.callback_outbox VALUES ('held', '127.0.0.1:1', 'http://127.0.0.1:1/held?sig=a%2Fb', 'token-of-held', '{"type": "tobatsu.platform_terminal", "callback_kind": "platform_terminal", "task_id": "held", "run_id": null, "caller_run_id": "gwr_held", "state": "failed", "terminal_reason_kind": "terminal_without_agent_completion", "terminal_actor": null, "terminal_event_type": null, "terminal_summary": "\u78c1\u76d8\u5df2\u6ee1", "runner_status": null}', 1779999999.9850502, 1780000019.9873972, '3db7710de43788e3', 1, 1779999999.9873972, 1779999999.9873972, NULL);
INSERT INTO public.callback_outbox VALUES ('retried', '127.0.0.1:1', 'http://127.0.0.1:1/retried?sig=a%2Fb', 'token-of-retried', '{"type": "tobatsu.platform_terminal", "callback_kind": "platform_terminal", "task_id": "retried", "run_id": null, "caller_run_id": "gwr_retried", "state": "failed", "terminal_reason_kind": "terminal_without_agent_completion", "terminal_actor": null, "terminal_event_type": null, "terminal_summary": "\u78c1\u76d8\u5df2\u6ee1", "runner_status": null}', 1779999999.9895933, 1780000004.9924972, NULL, 1, 1779999999.9911633, 1779999999.9911633, '503 Service Unavailable');
INSERT INTO public.callback_outbox VALUES ('new', '127.0.0.1:1', 'http://127.0.0.1:1/new?sig=a%2Fb', 'token-of-new', '{"type": "tobatsu.platform_terminal", "callback_kind": "platform_terminal", "task_id": "new", "run_id": null, "caller_run_id": "gwr_new", "state": "failed", "terminal_reason_kind": "terminal_without_agent_completion", "terminal_actor": null, "terminal_event_type": null, "terminal_summary": "\u78c1\u76d8\u5df2\u6ee1", "runner_status": null}', 1779999999.9946003, 1779999999.9946003, NULL, 0, NULL, NULL, NULL);
ALTER TABLE ONLY public.callback_outbox
    ADD CONSTRAINT callback_outbox_pkey PRIMARY KEY (task_id);
CREATE INDEX ix_callback_outbox_due ON public.callback_outbox USING btree (destination, due_at);
