"""Lake tables: trees of files, Hive partitions and Delta tables."""
