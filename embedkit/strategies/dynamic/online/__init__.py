"""Adding readings to a finished map, whose past stays where it is."""
