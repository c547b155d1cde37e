"""Views made ready to draw, for figures and pages alike: points, times, colours and names."""
