"""What `dczero plot` and `dczero compare` make of runs, studies and tables from elsewhere."""
