"""Typed descriptions and their files."""
