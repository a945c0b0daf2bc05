"""What runs on a rented host: the start script of each preset, put together at each launch."""
