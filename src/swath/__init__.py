"""Reinforcement learning built on episodes.

Names are imported when first used, so `import swath` loads no learning framework and costs next to nothing.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
