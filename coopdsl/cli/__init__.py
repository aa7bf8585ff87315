"""The `coopc` command."""

from coopdsl.cli.main import run

__all__ = ["run"]
