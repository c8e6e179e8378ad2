"""The control track: policies that learn from comparisons of clips.

Shapes: N environments, T steps of a rollout, H steps of a clip, K clips in a query, B rows of a
batch, O values in an observation, M members of the reward ensemble.
"""

import lazy_loader

# __init__.pyi lists the public names. Each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
