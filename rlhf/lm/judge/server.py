"""The import path of `ServerJudge` in release 0.5.0."""

from rlhf.judging.server import ServerJudge as ServerJudge
