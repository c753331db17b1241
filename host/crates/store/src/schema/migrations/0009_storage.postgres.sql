-- Keys are in byte order, as on SQLite.
ALTER TABLE storage ALTER COLUMN name TYPE TEXT COLLATE "C";
