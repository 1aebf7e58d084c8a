"""The style that every figure shares, and the figures and pages of a run and of a fit."""
