"""Sample and synthetic prices."""
