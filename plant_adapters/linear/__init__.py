"""Linear time-invariant plants: their matrices, discretisation and integral action."""
