BEGIN TRANSACTION;
CREATE TABLE callback_history (
	id INTEGER NOT NULL, 
	task_id TEXT NOT NULL, 
	task_key BIGINT NOT NULL, 
	caller_run_id TEXT, 
	kind TEXT NOT NULL, 
	destination TEXT NOT NULL, 
	url TEXT NOT NULL, 
	body TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	attempts INTEGER NOT NULL, 
	last_status INTEGER, 
	last_outcome TEXT, 
	address TEXT NOT NULL, 
	ended_at DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "callback_history" VALUES(1,'done',-4172671875833050432,'gwr_done','done','127.0.0.1:1','http://127.0.0.1:1/done','',1.78999999994686794283e+09,0,NULL,NULL,'dfef0bec02810cf7a0ce6be5d0bff6e7',1.78999999996690392495e+09);
INSERT INTO "callback_history" VALUES(2,'delivered',-7286220162709593017,'gwr_delivered','notice','127.0.0.1:1','http://127.0.0.1:1/delivered','{"type": "tobatsu.platform_terminal", "callback_kind": "platform_terminal", "task_id": "delivered", "run_id": null, "caller_run_id": "gwr_delivered", "state": "failed", "terminal_reason_kind": "terminal_without_agent_completion", "terminal_actor": "unknown", "terminal_event_type": "unknown", "terminal_summary": "\u78c1\u76d8\u5df2\u6ee1", "runner_status": "failed"}',1.78999999994686794283e+09,1,200,'200 OK','7cb1cc06a8c09b5d52d0578d1e9f205d',1.78999999997989916802e+09);
CREATE TABLE callback_intake (
	id INTEGER NOT NULL, 
	created_at DOUBLE DEFAULT ((julianday('now') - 2440587.5) * 86400.0), 
	task_id TEXT, 
	state TEXT, 
	url TEXT, 
	token TEXT, 
	caller_run_id TEXT, 
	run_id TEXT, 
	actor TEXT, 
	event_type TEXT, 
	summary TEXT, 
	runner_status TEXT, 
	body TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "callback_intake" VALUES(1,1.78999999999289464945e+09,'new','failed','http://127.0.0.1:1/new?sig=a%2Fb','token-of-new','gwr_new',NULL,NULL,NULL,'磁盘已满','failed',NULL);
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
CREATE TABLE callback_queue (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	task_id TEXT NOT NULL, 
	task_key BIGINT NOT NULL, 
	caller_run_id TEXT, 
	kind TEXT NOT NULL, 
	destination TEXT NOT NULL, 
	url TEXT NOT NULL, 
	body TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	attempts INTEGER NOT NULL, 
	last_status INTEGER, 
	last_outcome TEXT, 
	token TEXT NOT NULL, 
	body_key BIGINT NOT NULL, 
	due_at DOUBLE, 
	lease TEXT, 
	first_attempt_at DOUBLE
);
INSERT INTO "callback_queue" VALUES(1,'dead',-3617890885563659468,'gwr_dead','notice','127.0.0.1:1','http://127.0.0.1:1/dead?sig=a%2Fb','{"type": "tobatsu.platform_terminal", "callback_kind": "platform_terminal", "task_id": "dead", "run_id": null, "caller_run_id": "gwr_dead", "state": "failed", "terminal_reason_kind": "terminal_without_agent_completion", "terminal_actor": "unknown", "terminal_event_type": "unknown", "terminal_summary": "\u78c1\u76d8\u5df2\u6ee1", "runner_status": "failed"}',1.78999999994686794283e+09,1,422,'422 Unprocessable Content','token-of-dead',0,NULL,NULL,1.78999999997289872171e+09);
INSERT INTO "callback_queue" VALUES(2,'held',5763352690236338373,'gwr_held','notice','127.0.0.1:1','http://127.0.0.1:1/held?sig=a%2Fb','{"type": "tobatsu.platform_terminal", "callback_kind": "platform_terminal", "task_id": "held", "run_id": null, "caller_run_id": "gwr_held", "state": "failed", "terminal_reason_kind": "terminal_without_agent_completion", "terminal_actor": "unknown", "terminal_event_type": "unknown", "terminal_summary": "\u78c1\u76d8\u5df2\u6ee1", "runner_status": "failed"}',1.78999999994686794283e+09,1,NULL,NULL,'token-of-held',0,1.79000001997289872168e+09,'c65cf9c41f3d7ae2',1.78999999997289872171e+09);
INSERT INTO "callback_queue" VALUES(3,'retried',-3072471992861021592,'gwr_retried','notice','127.0.0.1:1','http://127.0.0.1:1/retried?sig=a%2Fb','{"type": "tobatsu.platform_terminal", "callback_kind": "platform_terminal", "task_id": "retried", "run_id": null, "caller_run_id": "gwr_retried", "state": "failed", "terminal_reason_kind": "terminal_without_agent_completion", "terminal_actor": "unknown", "terminal_event_type": "unknown", "terminal_summary": "\u78c1\u76d8\u5df2\u6ee1", "runner_status": "failed"}',1.78999999994686794283e+09,1,503,'503 Service Unavailable','token-of-retried',0,1.79000000498287653921e+09,NULL,1.78999999997289872171e+09);
INSERT INTO "callback_queue" VALUES(5,'result',-3806808122497002874,'gwr_result','business','127.0.0.1:1','http://127.0.0.1:1/result?sig=a%2Fb','{"task_id": "result"}',1.78999999998488831514e+09,0,NULL,NULL,'token-of-result',-1410127994390392995,1.78999999998987698555e+09,NULL,NULL);
CREATE TABLE callback_workers (
	name TEXT NOT NULL, 
	seen_at DOUBLE NOT NULL, 
	is_working BOOLEAN NOT NULL, 
	last_trouble TEXT, 
	PRIMARY KEY (name)
);
INSERT INTO "callback_workers" VALUES('platform, process 1 (0000)',1.78999999999587178231e+09,1,NULL);
CREATE INDEX ix_callback_queue_task ON callback_queue (task_key);
CREATE INDEX ix_callback_queue_due ON callback_queue (destination, due_at);
CREATE INDEX ix_callback_history_ended ON callback_history (ended_at);
CREATE INDEX ix_callback_history_task ON callback_history (task_key);
CREATE INDEX ix_callback_outbox_due ON callback_outbox (destination, due_at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('callback_queue',5);
COMMIT;
