"""Zarr stores and archives."""
