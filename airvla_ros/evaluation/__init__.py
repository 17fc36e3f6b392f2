"""Rollouts, benchmarks and the demo."""
