"""Centralised methods, which are told what no agent is, for the others to be measured against."""
