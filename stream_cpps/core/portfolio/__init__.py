"""Rounds, allocation and accounting."""
