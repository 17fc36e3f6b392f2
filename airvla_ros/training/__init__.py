"""From demonstrations to a bundle."""
