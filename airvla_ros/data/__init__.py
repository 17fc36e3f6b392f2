"""Episodes and recordings on disk."""
