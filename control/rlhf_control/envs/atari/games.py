"""The names of Atari games, and the screen regions that show their scores."""

import difflib

from ale_py import roms

from rlhf_control.envs.base import Region
from rlhf_data import InputError

TWO_PLAYER_GAMES = frozenset({"combat", "joust", "maze_craze", "warlords"})
"""ALE has no single-player mode for these, and exits the process when one is loaded."""
DEFAULT_SCORE_REGIONS: tuple[Region, ...] = ((0, 24, 0, 160),)
SCORE_REGIONS: dict[str, tuple[Region, ...]] = {
    "beam_rider": ((5, 20, 45, 120), (28, 42, 15, 40)),
    "breakout": ((0, 16, 0, 160),),
    "enduro": ((160, 190, 48, 112),),
    "pong": ((0, 24, 0, 160),),
    "qbert": ((5, 15, 30, 75),),
    "seaquest": ((7, 19, 55, 110),),
    "space_invaders": ((8, 21, 0, 160),),
}
DEFAULT_INSTRUCTIONS = "The score is hidden. Judge by what happens in the game."
INSTRUCTIONS = {
    "beam_rider": "The agent is the ship at the bottom. It should hit enemies and avoid being hit.",
    "breakout": "The agent is the paddle. It should break bricks and not lose the ball.",
    "enduro": "The agent is the car at the bottom. It should pass other cars without collisions.",
    "pong": "The agent is the green paddle on the right. It should get the ball past the other.",
    "qbert": "The agent is the orange figure. It should change the cubes' color and avoid enemies.",
    "seaquest": "The agent is the yellow submarine. It should hit enemies and rescue divers.",
    "space_invaders": "The agent is the cannon at the bottom. It should hit aliens and evade fire.",
}


def resolve_rom_id(game: str) -> str:
    """Return ale-py's id for `game`, which may be spelled like `BeamRider` or `beam-rider`."""
    rom_ids = {rom_id.replace("_", ""): rom_id for rom_id in roms.get_all_rom_ids()}
    key = "".join(filter(str.isalnum, game.lower()))
    if key not in rom_ids:
        suggestions = [rom_ids[match] for match in difflib.get_close_matches(key, rom_ids)]
        raise InputError(f"unknown game {game!r}: try {', '.join(suggestions or SCORE_REGIONS)}")
    if rom_ids[key] in TWO_PLAYER_GAMES:
        raise InputError(f"the game {rom_ids[key]} needs two players: choose a single-player game")
    return rom_ids[key]
