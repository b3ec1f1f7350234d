"""Plants: one small interface, and the simulated and real plants behind it."""
