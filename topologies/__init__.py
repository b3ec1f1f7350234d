"""Communication graphs and their doubly stochastic weights."""
