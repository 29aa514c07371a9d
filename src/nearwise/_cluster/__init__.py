"""Clustering on top of the engine. Nothing here computes a distance between rows."""
