"""Matplotlib figures: maps, the marks and legends on them, and curves."""

from embedkit.core.extras import require

require("matplotlib", "plot")
require("pandas", "plot")
