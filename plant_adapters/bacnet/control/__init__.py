"""Whether a zone is ours, and what may be written to it. No I/O, and no clock."""
