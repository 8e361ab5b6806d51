"""Result frames to statistics. It renders nothing."""
