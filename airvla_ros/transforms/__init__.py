"""Conversions shared by training and flight."""
