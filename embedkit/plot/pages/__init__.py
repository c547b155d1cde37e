"""Plotly pages: one HTML file with its data, and the scripts in assets/ that make it interactive."""

from embedkit.plot.files import check_target

check_target("page.html")  # names a missing library, with the command that installs it
