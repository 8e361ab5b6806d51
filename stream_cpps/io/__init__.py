"""Price files and frames to a tick table."""
