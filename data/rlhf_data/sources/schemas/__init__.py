"""Data set schemas. Each parses one row into a record, and `registry` lists the known ones."""
