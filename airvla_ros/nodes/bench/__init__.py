"""The other side of `airvla bench pipeline`: a camera driver with a stopwatch, and a plain baseline."""
