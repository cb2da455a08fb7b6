SELECT pg_catalog.set_config('search_path', '', false);
CREATE TABLE public.api_keys (
    hash text NOT NULL,
    id text NOT NULL,
    project text NOT NULL,
    name text NOT NULL,
    created_at bigint NOT NULL,
    expires_at bigint NOT NULL
);
CREATE TABLE public.daily_tokens (
    project text NOT NULL,
    day bigint NOT NULL,
    tokens bigint NOT NULL
);
CREATE TABLE public.epochs (
    bootstrap_hash text NOT NULL,
    run text NOT NULL,
    project text NOT NULL,
    sandbox text NOT NULL,
    state text NOT NULL,
    expires_at bigint NOT NULL,
    uid text NOT NULL,
    address text NOT NULL,
    token_hash text NOT NULL,
    revoked_at bigint NOT NULL
);
CREATE TABLE public.events (
    seq bigint NOT NULL,
    "time" bigint NOT NULL,
    type text NOT NULL,
    project text NOT NULL,
    run text NOT NULL,
    turn text NOT NULL,
    actor text NOT NULL,
    origin text NOT NULL,
    host text NOT NULL,
    data text NOT NULL
);
ALTER TABLE public.events ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.events_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.host_addresses (
    host text NOT NULL,
    address text NOT NULL
);
CREATE TABLE public.hosts (
    id text NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE public.projects (
    id text NOT NULL,
    document text NOT NULL
);
CREATE TABLE public.receipts (
    id text NOT NULL,
    expires_at bigint NOT NULL,
    document text NOT NULL
);
CREATE TABLE public.reservations (
    sandbox text NOT NULL,
    host text NOT NULL,
    project text NOT NULL,
    template text NOT NULL
);
CREATE TABLE public.run_labels (
    run text NOT NULL,
    name text NOT NULL,
    value text NOT NULL,
    run_project text NOT NULL,
    run_position bigint NOT NULL
);
CREATE TABLE public.runs (
    "position" bigint NOT NULL,
    id text NOT NULL,
    project text NOT NULL,
    host text NOT NULL,
    state text NOT NULL,
    finished bigint NOT NULL,
    cpu_millis bigint NOT NULL,
    memory bigint NOT NULL,
    created_at bigint NOT NULL,
    ended_at bigint NOT NULL,
    input_tokens bigint DEFAULT 0 NOT NULL,
    output_tokens bigint DEFAULT 0 NOT NULL,
    document text NOT NULL
);
ALTER TABLE public.runs ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.runs_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.sandmoat_format (
    format bigint NOT NULL,
    oldest_reader bigint NOT NULL,
    oldest_release text NOT NULL
);
CREATE TABLE public.store (
    id text NOT NULL
);
INSERT INTO public.api_keys VALUES ('fbf58d2df3b43a297fb01b90aa950c8b0bea6379c04a3f1cd76c88af3d58d4bf', 'key-mnknywjg6ykk', 'red', 'for this test alone', 1798701326382, 0);
INSERT INTO public.epochs VALUES ('c3af23b4bbef7d63f3c441d370766c9ec99e61e6c6d3a38f615034c8c3f0d988', 'run-f9g2y1hmemfw', 'red', 'run-f9g2y1hmemfw', 'revoked', 1798701926542, 'c5fe1559d3fdd10c1da722bbd8cc3717d1a01c6702343262ef6a380d4ff2f319', '100.98.174.103', '101b5af90eba43d1f9d165f713037f23573057a21ea573b14fe5aab80b641b80', 1798701326708);
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (1, 1798701326342, 'project.created', 'red', '', '', 'admin', 'host', '', '{"id":"red","declared":false,"quota":{"runs":5,"runs_per_hour":null,"cpu":null,"memory":null,"tokens_per_run":null,"tokens_per_day":null,"drive":null},"ceiling":{"templates":["default"],"limits":{"cpu":null,"memory":null,"disk":null,"pids":null,"deadline":null},"allow":[{"host":"a.test"}],"credentials":[],"models":[],"connectors":[],"drive":"write","search":false,"services":[]}}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (2, 1798701326384, 'key.created', 'red', '', '', 'admin', 'host', '', '{"id":"key-mnknywjg6ykk","name":"for this test alone"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (3, 1798701326398, 'drive.changed', 'red', '', '', 'admin', 'host', '', '{"action":"write /notes/a.txt"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (4, 1798701326471, 'state', 'red', 'run-f9g2y1hmemfw', '', 'key-mnknywjg6ykk', 'host', '', '{"state":"on_demand"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (5, 1798701326560, 'state', 'red', 'run-f9g2y1hmemfw', '', 'host', 'host', '', '{"state":"identity_live"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (6, 1798701326566, 'state', 'red', 'run-f9g2y1hmemfw', '', 'host', 'host', '', '{"state":"ready"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (7, 1798701326587, 'state', 'red', 'run-f9g2y1hmemfw', '', 'host', 'host', '', '{"state":"running"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (8, 1798701326587, 'command.started', 'red', 'run-f9g2y1hmemfw', '', 'admin', 'host', '', '{"process":"p1","argv":["true"],"env":[],"terminal":false,"foreground":true,"timeout":null}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (9, 1798701326597, 'command.finished', 'red', 'run-f9g2y1hmemfw', '', 'host', 'sandbox', '', '{"process":"p1","exit_code":0,"timed_out":false}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (10, 1798701326597, 'state', 'red', 'run-f9g2y1hmemfw', '', 'host', 'host', '', '{"state":"idle"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (11, 1798701326610, 'turn.queued', 'red', 'run-f9g2y1hmemfw', 'turn-5hssqt0pt8qt', 'admin', 'host', '', '{"prompt":"echo answer"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (12, 1798701326615, 'state', 'red', 'run-f9g2y1hmemfw', '', 'host', 'host', '', '{"state":"running"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (13, 1798701326615, 'turn.started', 'red', 'run-f9g2y1hmemfw', 'turn-5hssqt0pt8qt', 'host', 'host', '', '{}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (14, 1798701326685, 'message.delta', 'red', 'run-f9g2y1hmemfw', 'turn-5hssqt0pt8qt', 'agent', 'sandbox', '', '{"text":"answer\n"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (15, 1798701326696, 'message', 'red', 'run-f9g2y1hmemfw', 'turn-5hssqt0pt8qt', 'agent', 'sandbox', '', '{"text":"answer\n"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (16, 1798701326697, 'turn.completed', 'red', 'run-f9g2y1hmemfw', 'turn-5hssqt0pt8qt', 'host', 'sandbox', '', '{"status":"succeeded","text":"answer\n","error":null,"exit_code":0,"truncated":false}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (17, 1798701326697, 'state', 'red', 'run-f9g2y1hmemfw', '', 'host', 'host', '', '{"state":"idle"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (18, 1798701326710, 'state', 'red', 'run-f9g2y1hmemfw', '', 'admin', 'host', '', '{"state":"revoked","end_reason":"requested"}');
INSERT INTO public.events OVERRIDING SYSTEM VALUE VALUES (19, 1798701326728, 'state', 'red', 'run-f9g2y1hmemfw', '', 'host', 'host', '', '{"state":"deleted","end_reason":"requested"}');
INSERT INTO public.host_addresses VALUES ('host-cm9d2wkq9430', '');
INSERT INTO public.projects VALUES ('red', '{"quota":{"runs":5,"runs_per_hour":null,"cpu_millis":null,"memory":null,"tokens_per_run":null,"tokens_per_day":null,"drive":null},"ceiling":{"templates":["default"],"limits":{"cpu_millis":null,"memory":null,"disk":null,"pids":null,"deadline_ms":null},"allow":[{"host":"a.test","port":0,"methods":[],"paths":[]}],"credentials":[],"models":[],"connectors":[],"drive":"write","search":false,"services":[]}}');
INSERT INTO public.receipts VALUES ('e6b4f216792d392b24397c1d312b2ac12bfd5e0865e465577f9e4f1a0340b45a', 1798787726582, '{"fingerprint":"5e40764024bb638e4ce2f009401d43faf3a87b7477c1ae248db8465f1348bfc3","run":"run-q8sb1cc4nvap","host":"host-cm9d2wkq9430","status":200,"headers":{"content-type":"application/json"},"body":"{\"exit_code\":0,\"stdout\":\"\",\"stderr\":\"\",\"timed_out\":false,\"truncated\":false}\n"}');
INSERT INTO public.run_labels VALUES ('run-f9g2y1hmemfw', 'team', 'red', 'red', 1);
INSERT INTO public.runs OVERRIDING SYSTEM VALUE VALUES (1, 'run-f9g2y1hmemfw', 'red', 'host-cm9d2wkq9430', 'deleted', 1, 1000, 2147483648, 1798701326471, 1798701326708, 0, 0, '{"task":"é","agent":"","template":"default","harness":"harness-shell","identity":true,"embedded":false,"labels":{"team":"red"},"env":["A"],"resources":{"cpu_millis":1000,"memory":2147483648,"disk":1073741824,"pids":512},"allow":[{"host":"a.test","port":0,"methods":[],"paths":[]}],"template_allow":[],"credentials":[],"model":"","max_tokens":null,"drive":1,"drive_prefix":"","connectors":[],"search":false,"services":[],"tools":{},"template_tools":{},"created_by":"key-mnknywjg6ykk","created_at":1798701326471,"expires_at":1798704926471,"latest_expiry":null,"source":"on_demand","sandbox":"run-f9g2y1hmemfw","address":"100.98.174.103","key_hash":"","harness_state":"sh","guest_key":"","degraded":[],"usage":{"cpu_ms":31,"memory_peak":3248128,"limits_reached":[]},"ending":{"reason":"requested","detail":"a caller ended it","code":"run_ended","actor":"admin"},"ended_at":1798701326708}');
INSERT INTO public.sandmoat_format VALUES (1, 1, '0.1.0');
SELECT pg_catalog.setval('public.events_seq_seq', 19, true);
SELECT pg_catalog.setval('public.runs_position_seq', 1, true);
ALTER TABLE ONLY public.api_keys
    ADD CONSTRAINT api_keys_pkey PRIMARY KEY (hash);
ALTER TABLE ONLY public.daily_tokens
    ADD CONSTRAINT daily_tokens_pkey PRIMARY KEY (project, day);
ALTER TABLE ONLY public.epochs
    ADD CONSTRAINT epochs_pkey PRIMARY KEY (bootstrap_hash);
ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.host_addresses
    ADD CONSTRAINT host_addresses_pkey PRIMARY KEY (host);
ALTER TABLE ONLY public.hosts
    ADD CONSTRAINT hosts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.projects
    ADD CONSTRAINT projects_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.reservations
    ADD CONSTRAINT reservations_pkey PRIMARY KEY (sandbox);
ALTER TABLE ONLY public.run_labels
    ADD CONSTRAINT run_labels_pkey PRIMARY KEY (run, name);
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT runs_id_key UNIQUE (id);
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY ("position");
CREATE INDEX epochs_by_address ON public.epochs USING btree (address, revoked_at);
CREATE INDEX epochs_by_run ON public.epochs USING btree (run);
CREATE INDEX events_by_run ON public.events USING btree (run, seq);
CREATE UNIQUE INDEX one_live_epoch ON public.epochs USING btree (address) WHERE (state = 'live'::text);
CREATE INDEX receipts_by_expiry ON public.receipts USING btree (expires_at);
CREATE INDEX run_labels_by_project ON public.run_labels USING btree (run_project, name, value, run_position);
CREATE INDEX run_labels_by_value ON public.run_labels USING btree (name, value, run_position);
CREATE INDEX runs_by_project ON public.runs USING btree (project, "position");
CREATE INDEX runs_by_start ON public.runs USING btree (created_at);
CREATE INDEX runs_unfinished ON public.runs USING btree ("position") WHERE (finished = 0);
