"""Alarms and events over time."""

from embedkit.monitor.events import Event
from embedkit.monitor.monitor import Monitor
from embedkit.monitor.report import Report

__all__ = ["Event", "Monitor", "Report"]
