"""Plants to and from other libraries, and users' own."""
