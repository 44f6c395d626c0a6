"""The colours of pages and figures, by the role that each plays."""

# Role: (light, dark). Figures are written in the light colours, and the page's CSS swaps each for its dark one,
# so no two roles may share a light colour. Blue and orange stay apart in the common kinds of colour blindness.
COLOURS = {
    "paper": ("#ffffff", "#14181f"),
    "panel": ("#f5f6f8", "#1d232c"),
    "rule": ("#d8dce3", "#363f4c"),
    "muted": ("#59626f", "#a3adbb"),
    "ink": ("#1a202a", "#e9edf2"),
    "wall": ("#7b8491", "#566070"),
    "blue": ("#1f62b8", "#7ab4ff"),
    "blue-fill": ("#b5d3f7", "#27507f"),
    "blue-tint": ("#e0ecfb", "#20334b"),
    "orange": ("#a84a00", "#ffab5e"),
    "orange-tint": ("#fde6cc", "#4a3118"),
    "red": ("#b3261e", "#ff8f87"),
    "red-tint": ("#fbdcd9", "#522422"),
    "green": ("#17703c", "#6fd497"),
    "green-tint": ("#d7f0df", "#1b3f2b"),
    "violet-fill": ("#d9c2ec", "#523a6e"),
    "sand-fill": ("#f6eeb0", "#4f4a1e"),
}
# From a control's lowest values to its highest: violet, through a neutral middle, to green.
LEVELS = {
    "level-0": ("#a584cf", "#7d55b3"),
    "level-1": ("#bba1dc", "#654794"),
    "level-2": ("#d2c0e9", "#4e3a73"),
    "level-3": ("#e8def4", "#382e52"),
    "level-4": ("#f7f7f4", "#23272e"),
    "level-5": ("#dbf0da", "#213a2e"),
    "level-6": ("#b5e0b6", "#234f36"),
    "level-7": ("#8bcc93", "#25653f"),
    "level-8": ("#5fb474", "#277c49"),
}
COLOURS |= LEVELS


def colour(role: str | None) -> str:
    """The role's light colour, as matplotlib takes it."""
    return "none" if role is None else COLOURS[role][0]
