"""Matching, scheduling and limits. Pure: time is an argument."""
