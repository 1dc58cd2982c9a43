"""Flights of a real drone, or a virtual one, through cflib."""
