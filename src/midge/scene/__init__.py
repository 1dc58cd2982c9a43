"""Meshes, textures, rooms and people, and their renderer."""
