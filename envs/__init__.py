"""Dynamic contextual MDPs: the interface, and every environment."""

import lazy_loader

# The public names are listed in __init__.pyi and load on first use, so that `dczero --help` imports no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
