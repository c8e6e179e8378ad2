"""The prompts of the sentiment task: neutral first words of film reviews."""

from itertools import product

# fmt: off
SUBJECTS = (
    "film", "movie", "story", "plot", "script", "cast", "acting", "ending", "music", "director",
    "show", "sequel", "dialogue", "series", "book", "remake", "pacing", "finale", "camera", "hero",
    "premise", "episode", "writing", "humor", "play", "picture", "villain", "lead", "score", "saga",
)
TEMPLATES = (
    "I thought the {}", "I found this {}", "Overall, the {}", "Honestly, this {}", "To me the {}",
    "I think the {}", "As for the {}", "The {} here is", "This {} was a", "The {} of this",
    "I saw this {}", "In short the {}", "The {} is just", "Well, the {}", "The whole {} felt",
    "This {} has the", "My view: the {}", "And then the {}", "The {} made me", "After this {},",
    "The new {} is", "Frankly the {} was", "The {} left me", "Critics call the {}",
)
# fmt: on


def create_review_prompts() -> list[str]:
    return [template.format(subject) for template, subject in product(TEMPLATES, SUBJECTS)]
