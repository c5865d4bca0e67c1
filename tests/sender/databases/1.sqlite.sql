BEGIN TRANSACTION;
CREATE TABLE callback_outbox (
	task_id TEXT NOT NULL, 
	destination TEXT NOT NULL, 
	url TEXT NOT NULL, 
	token TEXT NOT NULL, 
	body TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	due_at DOUBLE, 
	lease TEXT, 
	attempts INTEGER NOT NULL, 
	first_attempt_at DOUBLE, 
	last_attempt_at DOUBLE, 
	last_error TEXT, 
	PRIMARY KEY (task_id)
);
INSERT INTO "callback_outbox" VALUES('dead','127.0.0.1:1','http://127.0.0.1:1/dead?sig=a%2Fb','token-of-dead','{"type": "tobatsu.platform_terminal", "callback_kind": "platform_terminal", "task_id": "dead", "run_id": null, "caller_run_id": "gwr_dead", "state": "failed", "terminal_reason_kind": "terminal_without_agent_completion", "terminal_actor": null, "terminal_event_type": null, "terminal_summary": "\u78c1\u76d8\u5df2\u6ee1", "runner_status": null}',1.77999999997426247601e+09,NULL,NULL,1,1.77999999997925114625e+09,1.77999999997925114625e+09,'401 Unauthorized');
INSERT INTO "callback_outbox" VALUES('held','127.0.0.1:1','http://127.0.0.1:1/held?sig=a%2Fb','token-of-held','{"type": "tobatsu.platform_terminal", "callback_kind": "platform_terminal", "task_id": "held", "run_id": null, "caller_run_id": "gwr_held", "state": "failed", "terminal_reason_kind": "terminal_without_agent_completion", "terminal_actor": null, "terminal_event_type": null, "terminal_summary": "\u78c1\u76d8\u5df2\u6ee1", "runner_status": null}',1.779999999986251831e+09,1.78000001998826336865e+09,'5c4faaa4bb754e68',1,1.77999999998826336855e+09,1.77999999998826336855e+09,NULL);
INSERT INTO "callback_outbox" VALUES('retried','127.0.0.1:1','http://127.0.0.1:1/retried?sig=a%2Fb','token-of-retried','{"type": "tobatsu.platform_terminal", "callback_kind": "platform_terminal", "task_id": "retried", "run_id": null, "caller_run_id": "gwr_retried", "state": "failed", "terminal_reason_kind": "terminal_without_agent_completion", "terminal_actor": null, "terminal_event_type": null, "terminal_summary": "\u78c1\u76d8\u5df2\u6ee1", "runner_status": null}',1.77999999999027514463e+09,1.78000000499325251573e+09,NULL,1,1.77999999999128103258e+09,1.77999999999128103258e+09,'503 Service Unavailable');
INSERT INTO "callback_outbox" VALUES('new','127.0.0.1:1','http://127.0.0.1:1/new?sig=a%2Fb','token-of-new','{"type": "tobatsu.platform_terminal", "callback_kind": "platform_terminal", "task_id": "new", "run_id": null, "caller_run_id": "gwr_new", "state": "failed", "terminal_reason_kind": "terminal_without_agent_completion", "terminal_actor": null, "terminal_event_type": null, "terminal_summary": "\u78c1\u76d8\u5df2\u6ee1", "runner_status": null}',1.77999999999526405331e+09,1.77999999999526405331e+09,NULL,0,NULL,NULL,NULL);
CREATE INDEX ix_callback_outbox_due ON callback_outbox (destination, due_at);
COMMIT;
