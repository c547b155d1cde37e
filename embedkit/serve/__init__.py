"""The HTTP service and its live page. They need the extra `serve`."""

from embedkit.serve.server import Server

__all__ = ["Server"]
