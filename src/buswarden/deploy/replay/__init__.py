"""Running exported C on recorded input, beside what the host makes of the same input."""
