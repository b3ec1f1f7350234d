"""Agents on separate machines: bundles, the agent process, and what an operator needs."""
