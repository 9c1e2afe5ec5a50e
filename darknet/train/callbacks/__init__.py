"""What the first process does between the steps, one job for each callback. `runner` calls them in order."""
