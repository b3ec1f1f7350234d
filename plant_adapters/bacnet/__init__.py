"""Real thermostats over BACnet/IP. `zone` and `release` carry out what `control` decides."""
