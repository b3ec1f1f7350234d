"""Runs, their stored files and results, evaluation and sweeps."""
