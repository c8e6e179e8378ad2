from .config import AtariConfig as AtariConfig
from .config import CustomConfig as CustomConfig
from .config import MujocoConfig as MujocoConfig
from .queries.function_labeller import ClipView as ClipView
from .takeaway import LearnedRewardWrapper as LearnedRewardWrapper
from .takeaway import load_policy as load_policy
from .training import train as train
