"""Plants from other fields: wind farms, wireless access and networked MDPs."""
