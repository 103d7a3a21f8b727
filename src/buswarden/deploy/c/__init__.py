"""A program as C: the library with its self-test, and the firmware around it."""
