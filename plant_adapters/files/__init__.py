"""Tables, matrices and timestamps, read from files as people save them."""
