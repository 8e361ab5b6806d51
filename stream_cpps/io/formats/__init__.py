"""Bytes to raw tables."""
