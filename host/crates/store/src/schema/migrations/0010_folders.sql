-- In a fleet, once a mod has written in a folder that is kept: a random mark that only that folder has, and its host's name.
ALTER TABLE mods ADD COLUMN folder_mark TEXT;
ALTER TABLE mods ADD COLUMN folder_host TEXT;
-- 1 while each host may have data of its own in the mod's folder, and the operator has not chosen one.
ALTER TABLE mods ADD COLUMN has_split_folders BIGINT NOT NULL DEFAULT 0;
