"""From a point list or the network to a checked site file. Nothing here writes to a device."""
