"""Real thermostats over BACnet/IP.

What may be written is decided without I/O or a clock, in `sensing`, `lever`, `steering`, `budget`
and `guard`. `zone` and `release` carry those decisions out through `client`.
"""
