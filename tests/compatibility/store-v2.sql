PRAGMA auto_vacuum = 2;
PRAGMA application_id = 1349285223;
PRAGMA user_version = 2;
PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE log (
        position INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL, body BLOB NOT NULL
    , checksum INTEGER);
INSERT INTO "log" VALUES(3,'1b8dac69e6057ee435be1b4',CAST('{"entry":"decision","id":"1b8dac69e6057ee435be1b4","at":"2030-01-01T00:01:00Z","outcome":"allow","session_key":"child","tool":"pay","params":{},"fingerprint":"a4945108b3c3","session_id":"4a033f8e-fe15-4fec-ab7b-1972a5f128a6","session_uid":"1b8dac69e6057ee435be1b5","parent":"root","root_session_id":"9a098062-4b39-4e32-8013-10a4a689cdaf","root_uid":"1b8dac5b40057ee435be1b1","call_id":"c1","principal":"bob","steps":[{"kind":"policy","plugin_id":"budget","plugin_version":"1","id":"calls of *","verdict":"allow","micros":170,"effects":[{"namespace":"spent","value":{"calls of *":[[1893456060.0,"2"]]}}]}]}' AS BLOB),59577539);
CREATE TABLE log_labels (
        position INTEGER PRIMARY KEY, at REAL, outcome INTEGER, tool TEXT,
        session_key INTEGER, principal INTEGER, call_id INTEGER
    );
INSERT INTO "log_labels" VALUES(3,1893456060.0,2118729960,'pay',582177833,4123767104,1591159457);
CREATE TABLE log_spans (block INTEGER PRIMARY KEY, earliest REAL, latest REAL);
INSERT INTO "log_spans" VALUES(0,1893456060.0,1893456060.0);
CREATE TABLE records (key TEXT PRIMARY KEY, rev INTEGER NOT NULL, value BLOB NOT NULL, checksum INTEGER);
INSERT INTO "records" VALUES('session/root',3383005524672611672,CAST('{"uid":"1b8dac5b40057ee435be1b1","session_id":"9a098062-4b39-4e32-8013-10a4a689cdaf","updated_at":"2030-01-01T00:01:00Z","state":{"budget":{"spent":[1,{"calls of *":[[1893456060.0,"2"]]},false]},"notes":{"large":[2147483647,1,false]}},"edited":"a plugin","scopes":{"notes":"4acb1f82e9844ed099015797fb846d77"},"apart":[["state","notes","large"]]}' AS BLOB),697705240);
INSERT INTO "records" VALUES('callers/1b8dac5b40057ee435be1b2/',3383005524672611667,CAST('{"key":"gone","parent":null}' AS BLOB),2959930106);
INSERT INTO "records" VALUES('calls-lost',3383005524672611669,CAST('null' AS BLOB),2498051388);
INSERT INTO "records" VALUES('callers/1b8dac5b40057ee435be1b1/fdee430d40bd57deeac186cd9790033d',3383005524672611669,CAST('"root"' AS BLOB),1183767534);
INSERT INTO "records" VALUES('callers/1b8dac5b40057ee435be1b2/fdee430d40bd57deeac186cd9790033d',3383005524672611669,CAST('"gone"' AS BLOB),2519284403);
INSERT INTO "records" VALUES('trimmed',3383005524672611669,CAST('"2030-01-01T00:00:00Z"' AS BLOB),1104554744);
INSERT INTO "records" VALUES('session/child',3383005524672611670,CAST('{"uid":"1b8dac69e6057ee435be1b5","session_id":"4a033f8e-fe15-4fec-ab7b-1972a5f128a6","updated_at":"2030-01-01T00:01:00Z","kind":"subagent","parent":"root"}' AS BLOB),2726097941);
INSERT INTO "records" VALUES('children/4813494d137e1631bba301d5acab6e7b/child',3383005524672611670,CAST('true' AS BLOB),4067947277);
INSERT INTO "records" VALUES('children/4813494d137e1631bba301d5acab6e7b/',3383005524672611670,CAST('true' AS BLOB),2143257057);
INSERT INTO "records" VALUES('large/1b8dac5b40057ee435be1b1/96f2f64943c122ec221f11c094c53cbc',3383005524672611671,CAST('"xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"' AS BLOB),2638921258);
INSERT INTO "records" VALUES('scoped/4acb1f82e9844ed099015797fb846d77/notes/seen/a',3383005524672611672,CAST('[1,true,true,null]' AS BLOB),3973808475);
INSERT INTO "records" VALUES('keyed/notes/brief/b',3383005524672611673,CAST('[1,1,true,1893456060.0]' AS BLOB),667700429);
INSERT INTO "records" VALUES('keyed/notes/brief',3383005524672611673,CAST('true' AS BLOB),853033327);
INSERT INTO "records" VALUES('last-erasure',3383005524672611682,CAST('"2030-01-01T00:01:00Z"' AS BLOB),3958858061);
INSERT INTO "records" VALUES('erased/582967534d0f909d196b97f9e6921342',3383005524672611676,CAST('true' AS BLOB),4199960968);
INSERT INTO "records" VALUES('erasing/123dd3923d5ad0c6006c2478c98cddaa/1b8dac69e6057ee435be1b8',3383005524672611681,CAST('{"key":"other","parent":null}' AS BLOB),1320940991);
CREATE TABLE upkeep (indexed INTEGER NOT NULL, upgrading NOT NULL, scrub NOT NULL);
INSERT INTO "upkeep" VALUES(3,0,0);
CREATE INDEX log_by_id ON log (id);
CREATE INDEX log_by_session_key ON log_labels (session_key) WHERE session_key IS NOT NULL;
CREATE INDEX log_by_principal ON log_labels (principal) WHERE principal IS NOT NULL;
CREATE INDEX log_by_call_id ON log_labels (call_id) WHERE call_id IS NOT NULL;
CREATE INDEX log_by_outcome ON log_labels (outcome);
CREATE INDEX log_by_tool ON log_labels (tool);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('log',4);
COMMIT;
