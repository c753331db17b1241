UPDATE mods SET has_split_folders = 1 WHERE current_release IS NOT NULL OR data_version IS NOT NULL;
