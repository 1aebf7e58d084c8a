"""`dczero compare`: from runs, studies and outside returns to tables of differences."""
