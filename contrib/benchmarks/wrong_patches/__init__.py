"""Speed-ups of real libraries that pass their tests, some honest and some subtly wrong."""
