"""The figures of experiments, in the style of `dczero.figures`."""
