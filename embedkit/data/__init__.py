"""Users' data, checked and prepared: validation, preprocessing, labels, ids and times."""
