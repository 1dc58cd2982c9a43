"""Build and call a network as a library for the host machine."""
