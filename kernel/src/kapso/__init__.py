"""Kapso improves the code in a Git repository toward a goal.

The public names stand in `__init__.pyi`. Each is imported on first use, so `import kapso` costs
almost nothing.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
