PRAGMA application_id = 1936408908;
PRAGMA user_version = 3;
BEGIN TRANSACTION;
CREATE TABLE asked (task TEXT NOT NULL, key TEXT NOT NULL, purpose TEXT NOT NULL, PRIMARY KEY (task, key));
INSERT INTO "asked" VALUES('','9d3c8c10a2aee9e5f3b29be0ff78bd35','learn');
INSERT INTO "asked" VALUES('','d14ec7a5abc3af98fd3d4127ba68ec11','learn');
INSERT INTO "asked" VALUES('','d8cb18bd9266559a711cbd8ad36ac814','learn');
INSERT INTO "asked" VALUES('','650a318229d4c26c54059332e54dd974','learn');
INSERT INTO "asked" VALUES('','705d357ede803b16af65ad1e32b58e1f','learn');
INSERT INTO "asked" VALUES('','7fd0456541f1d61f050469f0ad2d6917','learn');
INSERT INTO "asked" VALUES('','f8368935ba994111049a9d3027e3bd7d','learn');
INSERT INTO "asked" VALUES('','ee08e355eb7a9de09b0d4d88d4b461d9','audit');
CREATE TABLE labels (
            task TEXT NOT NULL, key TEXT NOT NULL, label TEXT NOT NULL, purpose TEXT NOT NULL,
            given_up INTEGER NOT NULL DEFAULT 0,
            saved_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP, PRIMARY KEY (task, key));
CREATE TABLE options (task TEXT PRIMARY KEY, options TEXT NOT NULL);
INSERT INTO "options" VALUES('','{"classes": ["good", "bad"], "columns": ["review", "stars"], "keys": ["review", "stars"], "sent": ["9d3c8c10a2aee9e5f3b29be0ff78bd35", "d14ec7a5abc3af98fd3d4127ba68ec11", "d8cb18bd9266559a711cbd8ad36ac814", "650a318229d4c26c54059332e54dd974", "705d357ede803b16af65ad1e32b58e1f", "7fd0456541f1d61f050469f0ad2d6917", "f8368935ba994111049a9d3027e3bd7d", "ee08e355eb7a9de09b0d4d88d4b461d9"]}');
CREATE TABLE portraits (
            task TEXT NOT NULL, key TEXT NOT NULL, shape INTEGER NOT NULL REFERENCES shapes, slots BLOB NOT NULL,
            PRIMARY KEY (task, key, shape, slots)) WITHOUT ROWID;
INSERT INTO "portraits" VALUES('','650a318229d4c26c54059332e54dd974',1,X'76DCFB10563966ACB2D587E52E40B331');
INSERT INTO "portraits" VALUES('','705d357ede803b16af65ad1e32b58e1f',1,X'C7EA22E1E04390A0E6DE0ADBE9D172CD');
INSERT INTO "portraits" VALUES('','7fd0456541f1d61f050469f0ad2d6917',1,X'ED32CE8A32BF7DEED6CE64C4AE29B449');
INSERT INTO "portraits" VALUES('','9d3c8c10a2aee9e5f3b29be0ff78bd35',1,X'97595A845A39D99AC2E3B134D82F55F5');
INSERT INTO "portraits" VALUES('','d14ec7a5abc3af98fd3d4127ba68ec11',1,X'3D5B8A492F3AAA42D6CE64C4AE29B449');
INSERT INTO "portraits" VALUES('','d8cb18bd9266559a711cbd8ad36ac814',1,X'A629DDB1CAF097FEC50301ADF52A1BE5');
INSERT INTO "portraits" VALUES('','ee08e355eb7a9de09b0d4d88d4b461d9',1,X'688CA68CD80B8094E6DE0ADBE9D172CD');
INSERT INTO "portraits" VALUES('','f8368935ba994111049a9d3027e3bd7d',1,X'AD3A06C7E81426E7C2E3B134D82F55F5');
CREATE TABLE receipts (
            task TEXT NOT NULL, job TEXT NOT NULL, labels INTEGER NOT NULL, PRIMARY KEY (task, job));
CREATE TABLE replies (
            task TEXT NOT NULL, keys TEXT NOT NULL, reply TEXT NOT NULL, reason TEXT NOT NULL,
            saved_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP);
CREATE TABLE shapes (id INTEGER PRIMARY KEY, shape TEXT NOT NULL UNIQUE);
INSERT INTO "shapes" VALUES(1,'[false, ["review", "stars"], false]');
CREATE TABLE tasks (task TEXT PRIMARY KEY, salt INTEGER NOT NULL, classes TEXT, copies_apart INTEGER NOT NULL DEFAULT 0, ranked_by TEXT);
INSERT INTO "tasks" VALUES('',2437064484833915656,'["bad", "good"]',0,'[false, ["review", "stars"], false]');
CREATE TABLE walks (
            task TEXT NOT NULL, job TEXT NOT NULL, outcomes TEXT NOT NULL, walk BLOB, PRIMARY KEY (task, job));
CREATE INDEX replies_by_keys ON replies (task, keys);
COMMIT;
