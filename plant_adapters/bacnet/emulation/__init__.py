"""Simulated buildings served as BACnet devices on loopback."""
