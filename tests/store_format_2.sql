PRAGMA application_id = 1936408908;
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE asked (task TEXT NOT NULL, key TEXT NOT NULL, purpose TEXT NOT NULL, PRIMARY KEY (task, key));
INSERT INTO "asked" VALUES('','dbea35bc7f21752194bf49390c6f6a35','learn');
INSERT INTO "asked" VALUES('','2e85c584523161d45710ece8d438385f','learn');
INSERT INTO "asked" VALUES('','b2b72e9a1d5e40f6bbab23fba07adf70','learn');
CREATE TABLE labels (
            task TEXT NOT NULL, key TEXT NOT NULL, label TEXT NOT NULL, purpose TEXT NOT NULL,
            given_up INTEGER NOT NULL DEFAULT 0,
            saved_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP, PRIMARY KEY (task, key));
INSERT INTO "labels" VALUES('','dbea35bc7f21752194bf49390c6f6a35','"A"','learn',0,'2027-01-04 16:36:23');
INSERT INTO "labels" VALUES('','2e85c584523161d45710ece8d438385f','"B"','learn',0,'2027-01-04 16:36:23');
INSERT INTO "labels" VALUES('','b2b72e9a1d5e40f6bbab23fba07adf70','null','learn',0,'2027-01-04 16:36:23');
CREATE TABLE options (task TEXT PRIMARY KEY, options TEXT NOT NULL);
CREATE TABLE portraits (
            task TEXT NOT NULL, key TEXT NOT NULL, shape INTEGER NOT NULL REFERENCES shapes, slots BLOB NOT NULL,
            PRIMARY KEY (task, key, shape, slots)) WITHOUT ROWID;
INSERT INTO "portraits" VALUES('','2e85c584523161d45710ece8d438385f',1,X'2C1FCA55521B824D');
INSERT INTO "portraits" VALUES('','b2b72e9a1d5e40f6bbab23fba07adf70',1,X'F5532667ECFE0977');
INSERT INTO "portraits" VALUES('','dbea35bc7f21752194bf49390c6f6a35',1,X'84D5408042E0EDF2');
CREATE TABLE receipts (
            task TEXT NOT NULL, job TEXT NOT NULL, labels INTEGER NOT NULL, PRIMARY KEY (task, job));
CREATE TABLE replies (
            task TEXT NOT NULL, keys TEXT NOT NULL, reply TEXT NOT NULL, reason TEXT NOT NULL,
            saved_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP);
CREATE TABLE shapes (id INTEGER PRIMARY KEY, shape TEXT NOT NULL UNIQUE);
INSERT INTO "shapes" VALUES(1,'[false, 1, false]');
CREATE TABLE tasks (task TEXT PRIMARY KEY, salt INTEGER NOT NULL, classes TEXT, copies_apart INTEGER NOT NULL DEFAULT 0, ranked_by TEXT);
INSERT INTO "tasks" VALUES('',2437064484833915656,NULL,0,'[false, 1, false]');
CREATE INDEX replies_by_keys ON replies (task, keys);
COMMIT;
