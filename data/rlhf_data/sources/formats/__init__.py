"""File formats. Each module yields the raw rows of one kind of file."""
