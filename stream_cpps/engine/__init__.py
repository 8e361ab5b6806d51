"""`Engine`, and the Python that runs between the compiled stages."""

import lazy_loader

# Pickles of an engine name its class by this module.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"engine": ["Engine"]})
