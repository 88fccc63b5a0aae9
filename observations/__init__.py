"""Telescope files, simulated skies and scores."""
