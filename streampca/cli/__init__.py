"""The streampca command."""

from streampca.cli.commands import main

__all__ = ["main"]
