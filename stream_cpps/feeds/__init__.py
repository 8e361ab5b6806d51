"""Async tick sources."""
