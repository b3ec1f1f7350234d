"""Agents that learn their own linear controllers over a network."""
