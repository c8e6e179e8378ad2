"""The language-model track. The public names in `__init__.pyi` are imported at their first use."""

import os

import lazy_loader

# The hub's client reads this when it is first imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# Otherwise transformers asks a web service to convert a model that has only pickled weights.
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
