"""Simulated runs: the fault model, the three engines and sweeps."""
