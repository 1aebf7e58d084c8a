"""Threshold optimism, planners, estimators and regret for tabular logistic DCMDPs."""

import lazy_loader

# The public names are listed in __init__.pyi and load on first use, so that `dczero --help` imports no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
