"""What every learner stands on. NumPy only: no clock, no I/O."""
