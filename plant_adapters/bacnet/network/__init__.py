"""Requests and answers on BACnet/IP. It knows devices, and nothing of zones."""
