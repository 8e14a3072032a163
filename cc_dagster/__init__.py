"""Polite, verified Common Crawl downloads: Dagster assets, a command and a library.

The public names are those of __init__.pyi. They load on first use, so that the command starts quickly
and the library never imports dagster.
"""

import lazy_loader

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name != "__version__"]
