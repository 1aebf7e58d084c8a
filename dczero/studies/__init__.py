"""The training experiments of `dczero reproduce`."""
