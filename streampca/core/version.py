"""The version of streampca."""

__version__ = "0.4.0"
