"""`rlhf recipes`."""

import ast
import shutil
from dataclasses import dataclass
from pathlib import Path

import rlhf
from rlhf_data import InputError


@dataclass(frozen=True)
class Arguments:
    """List the recipes, or copy them to ./recipes."""

    copy: bool = False
    """Copy them to ./recipes, to run and edit there."""


def main(arguments: Arguments) -> None:
    """Print each recipe's summary, after copying the recipes if `arguments.copy` is set."""
    recipes = sorted(_get_recipe_directory().glob("*.py"))
    if arguments.copy:
        _copy_recipes(recipes, Path("recipes"))
    for recipe in recipes:
        docstring = ast.get_docstring(ast.parse(recipe.read_bytes())) or ""
        summary, _, _ = docstring.partition("\n")
        print(f"{recipe.stem:18}{summary}")


def _get_recipe_directory() -> Path:
    """The recipes are inside the package in a wheel, and beside it in a checkout."""
    package = Path(rlhf.__file__).parent
    return package / "recipes" if (package / "recipes").is_dir() else package.parent / "recipes"


def _copy_recipes(recipes: list[Path], target: Path) -> None:
    missing = [recipe for recipe in recipes if not (target / recipe.name).exists()]
    for recipe in recipes:
        if recipe not in missing and (target / recipe.name).read_bytes() != recipe.read_bytes():
            raise InputError(f"{target / recipe.name} exists and differs, so nothing was copied")
    target.mkdir(exist_ok=True)
    for recipe in missing:
        shutil.copyfile(recipe, target / recipe.name)
    print(f"The recipes are in {target}/. Run one with: accelerate launch {target}/NAME.py")
