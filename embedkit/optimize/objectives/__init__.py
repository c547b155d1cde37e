"""What the descent lowers: one class for each objective, with the methods of `descent.Objective`."""
