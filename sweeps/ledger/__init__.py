"""The record of a sweep's jobs, and the results read from it."""
