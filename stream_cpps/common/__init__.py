"""Standard-library helpers with no domain logic."""
