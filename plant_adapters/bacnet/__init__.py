"""Real thermostats over BACnet/IP. What may be written is decided without I/O or a clock."""
