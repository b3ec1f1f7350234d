"""What runs one agent: its actor, messages, sockets, clock and checkpoints."""
