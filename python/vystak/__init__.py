"""The parts of Vystak's runtime that tools import."""

from vystak import secrets, transport

__all__ = ["secrets", "transport"]
