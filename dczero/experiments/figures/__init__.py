"""The figures and tables of experiments, in the style of `dczero.figures`."""
