"""Diagnose a drone on the bench: observe it, judge the observations, and save a report."""
