BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
CREATE TABLE events (
	run_number INTEGER NOT NULL, 
	seq BIGINT NOT NULL, 
	callback TEXT NOT NULL, 
	effect TEXT NOT NULL, 
	http_status INTEGER, 
	code TEXT, 
	rule TEXT NOT NULL, 
	mark TEXT NOT NULL, 
	detail TEXT, 
	warnings TEXT, 
	fault TEXT, 
	status_before TEXT NOT NULL, 
	status_after TEXT NOT NULL, 
	user_agent TEXT, 
	body_size BIGINT, 
	received_at DATETIME NOT NULL, 
	body BLOB, 
	PRIMARY KEY (run_number, seq), 
	FOREIGN KEY(run_number) REFERENCES runs (number) ON DELETE CASCADE
);
INSERT INTO "events" VALUES(1,1,'delivery_update','faulted',429,'injected_fault','injected_fault','assumed','A fault was set on this run (forced 429). Nothing was applied.',NULL,'{"status": 429, "retry_after": 1}','running','running','tests/1',51,'2026-12-26 04:38:49.970951',X'7B227461736B5F6964223A20227461736B5F5265616C30222C202274657874223A202273746570203120697320646F6E65227D');
INSERT INTO "events" VALUES(1,2,'delivery_update','updated',200,NULL,'mai-update','agreed',NULL,'[{"code": "missing_user_agent", "detail": "There is no User-Agent. Send your service''s name.", "mark": "assumed"}]',NULL,'running','partial',NULL,26,'2026-12-26 04:38:50.007975',X'EFBBBF7B226E223A20393030373139393235343734303939337D');
INSERT INTO "events" VALUES(1,3,'platform_terminal','rejected',401,'invalid_token','token','assumed','The token in Authorization is not this run''s. Send the token that this run was created with, as `Authorization: Bearer <token>`.',NULL,NULL,'partial','partial','tests/1',NULL,'2026-12-26 04:38:50.026675',NULL);
INSERT INTO "events" VALUES(1,4,'platform_terminal','rejected',422,'unknown_reason_kind','reason-kind','assumed','terminal_reason_kind is "agent_failed", which is outside the closed set. Send "terminal_without_agent_completion", or, if the real receiver takes this kind, add it with --reason-kind.',NULL,NULL,'partial','partial','tests/1',372,'2026-12-26 04:38:50.042668',X'7B227461736B5F6964223A20227461736B5F5265616C30222C202274797065223A2022746F62617473752E706C6174666F726D5F7465726D696E616C222C202263616C6C6261636B5F6B696E64223A2022706C6174666F726D5F7465726D696E616C222C202272756E5F6964223A202272756E5F33222C202263616C6C65725F72756E5F6964223A20226661696C6564222C20227374617465223A20226661696C6564222C20227465726D696E616C5F726561736F6E5F6B696E64223A20226167656E745F6661696C6564222C20227465726D696E616C5F6163746F72223A20226167656E74222C20227465726D696E616C5F6576656E745F74797065223A20227472616E736974696F6E2E6661696C222C20227465726D696E616C5F73756D6D617279223A2022696E7465726E616C5F6572726F723A20746865207363726970742072616973656420616E20657863657074696F6E222C202272756E6E65725F737461747573223A202273756363657373227D');
INSERT INTO "events" VALUES(1,5,'platform_terminal','closed',200,NULL,'mai-platform','agreed',NULL,NULL,NULL,'partial','failed','tests/1',1486,'2026-12-26 04:38:50.056778',X'7B227461736B5F6964223A20227461736B5F5265616C30222C202274797065223A2022746F62617473752E706C6174666F726D5F7465726D696E616C222C202263616C6C6261636B5F6B696E64223A2022706C6174666F726D5F7465726D696E616C222C202272756E5F6964223A202272756E5F34222C202263616C6C65725F72756E5F6964223A20226661696C6564222C20227374617465223A20226661696C6564222C20227465726D696E616C5F726561736F6E5F6B696E64223A20227465726D696E616C5F776974686F75745F6167656E745F636F6D706C6574696F6E222C20227465726D696E616C5F6163746F72223A20226167656E74222C20227465726D696E616C5F6576656E745F74797065223A20227472616E736974696F6E2E6661696C222C20227465726D696E616C5F73756D6D617279223A20225C75373863315C75373664385C75356466325C7536656531205C7530303030205C7564383364206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E67206C6F6E6720222C202272756E6E65725F737461747573223A202273756363657373227D');
INSERT INTO "events" VALUES(1,6,'delivery_result','event_only',200,NULL,'mai-late','agreed',NULL,NULL,NULL,'failed','failed','tests/1',56,'2026-12-26 04:38:50.067945',X'7B227461736B5F6964223A20227461736B5F5265616C30222C2022726573756C74223A207B2274657874223A202264726166742035227D7D');
INSERT INTO "events" VALUES(2,1,'result','closed',200,NULL,'mb-result','agreed',NULL,NULL,NULL,'running','done','tests/1',56,'2026-12-26 04:38:50.096272',X'7B227461736B5F6964223A20227461736B5F5265616C36222C2022726573756C74223A207B2274657874223A202264726166742037227D7D');
INSERT INTO "events" VALUES(4,1,'delivery_update','updated',200,NULL,'mai-update','agreed',NULL,NULL,NULL,'running','partial','tests/1',48,'2026-12-26 04:38:50.144712',X'7B227461736B5F6964223A20227461736B5F31222C202274657874223A20227374657020313020697320646F6E65227D');
CREATE TABLE runs (
	number INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	id TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	status TEXT NOT NULL, 
	task_id TEXT, 
	token_hash TEXT NOT NULL, 
	reason_kinds TEXT, 
	decoys TEXT, 
	faults TEXT, 
	last_seq BIGINT NOT NULL, 
	accepted BIGINT NOT NULL, 
	refused BIGINT NOT NULL, 
	unauthenticated BIGINT NOT NULL, 
	closed_by TEXT, 
	created_at DATETIME NOT NULL, 
	closed_at DATETIME, 
	brief_diagnostics TEXT, 
	long_diagnostics TEXT
);
INSERT INTO "runs" VALUES(1,'failed','mai','failed','task_Real0','d1605d264f6b9a6f76c28af769b7ed8655aebd821ad30cc9cfac882be6ec2c62',NULL,'{"parent_task_id": "task_parent", "job_id": "job_7", "service_token": "8933c2f3ab5e575caec5804f4cfe93af68411415c4d40e7ddf5752698615f94d"}',NULL,6,3,3,1,'platform_terminal','2026-12-26 04:38:49.947883','2026-12-26 04:38:50.056778','{"state": "failed", "terminal_reason_kind": "terminal_without_agent_completion", "terminal_actor": "agent", "terminal_event_type": "transition.fail", "terminal_summary": "\u78c1\u76d8\u5df2\u6ee1 \u0000 \ud83d long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long l\u2026 (1,109 characters)", "runner_status": "success"}','{"state": "failed", "terminal_reason_kind": "terminal_without_agent_completion", "terminal_actor": "agent", "terminal_event_type": "transition.fail", "terminal_summary": "\u78c1\u76d8\u5df2\u6ee1 \u0000 \ud83d long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long long ", "runner_status": "success"}');
INSERT INTO "runs" VALUES(2,'done','mb','done','task_Real6','d323c96eeb4575220b2f79876901e6a48fe8715092a48a09c9c5d3fed7d8c97e',NULL,'{"parent_task_id": "task_parent", "job_id": "job_7", "service_token": "8933c2f3ab5e575caec5804f4cfe93af68411415c4d40e7ddf5752698615f94d"}',NULL,1,1,0,0,'result','2026-12-26 04:38:50.082468','2026-12-26 04:38:50.096272',NULL,NULL);
INSERT INTO "runs" VALUES(3,'unbound','mb','running',NULL,'05452c61fc86b00bdd7ee2d0fe114d68a230adf3ec82d2a0df22dcdf00062512',NULL,'{"parent_task_id": "task_parent", "job_id": "job_7", "service_token": "8933c2f3ab5e575caec5804f4cfe93af68411415c4d40e7ddf5752698615f94d"}',NULL,0,0,0,0,NULL,'2026-12-26 04:38:50.113056',NULL,NULL,NULL);
INSERT INTO "runs" VALUES(4,'open','mai','partial','task_1','beb2ac5b8d1462a9b2ec128fef9789ae55cf3f76dde5bb5b9b87b024b294cab2','["agent_failed"]','{"parent_task_id": "task_parent", "job_id": "job_7", "service_token": "8933c2f3ab5e575caec5804f4cfe93af68411415c4d40e7ddf5752698615f94d"}','[{"callback": "platform_terminal", "status": 502}]',1,1,0,0,NULL,'2026-12-26 04:38:50.129491',NULL,NULL,NULL);
CREATE TABLE unmatched (
	number INTEGER NOT NULL, 
	method TEXT NOT NULL, 
	path TEXT NOT NULL, 
	http_status INTEGER NOT NULL, 
	code TEXT NOT NULL, 
	user_agent TEXT, 
	received_at DATETIME NOT NULL, detail TEXT, run_number BIGINT, 
	PRIMARY KEY (number)
);
INSERT INTO "unmatched" VALUES(1,'POST','/astray',404,'unknown_route','tests/1','2026-12-26 04:38:50.170672','POST "/astray": no route takes this request. A callback goes to a URL from its run''s `callbacks`, and /openapi.json lists every path.',NULL);
INSERT INTO "unmatched" VALUES(2,'POST','/mai/runs/done/failed',404,'unknown_run','tests/1','2026-12-26 04:38:50.190080','The path names run done, which is MB''s. Send its failed with POST to `http://127.0.0.1:36817/mb/runs/done/failed`.',2);
CREATE UNIQUE INDEX runs_by_id ON runs (id);
CREATE INDEX runs_by_task ON runs (task_id);
CREATE INDEX runs_by_status ON runs (status, number);
CREATE INDEX open_runs ON runs (number) WHERE closed_by IS NULL;
CREATE INDEX runs_by_token ON runs (token_hash);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',4);
COMMIT;
