"""Generated prints: a sun over hills, in several palettes."""

import numpy as np
import pyvips

PALETTES = [
    ("#f6e3c5", "#d9622b", "#c9a27e", "#7d8f69", "#2f4a43"),
    ("#16213e", "#f4eeda", "#3a4f7a", "#27395f", "#0b1226"),
    ("#fbe0dc", "#fff7ec", "#e6a4a4", "#b56576", "#6d597a"),
    ("#dff0f2", "#f2b134", "#7fc1c9", "#3d8ea0", "#14505f"),
]


def _colour(code):
    return list(bytes.fromhex(code[1:]))


def landscape(number=0, width=800, height=1000):
    sky, sun, *hills = map(_colour, PALETTES[number % len(PALETTES)])
    y, x = np.ogrid[: height / width : height * 1j, : 1 : width * 1j]
    pixels = np.full((height, width, 3), sky, np.uint8)
    pixels[(x - 0.62 + 0.13 * (number % 3)) ** 2 + (y - 0.42) ** 2 < 0.03] = sun
    for rank, hill in enumerate(hills):
        pixels[y > 0.66 + 0.17 * rank + 0.07 * np.sin((5 + rank) * x + 2 * rank + number)] = hill
    return pyvips.Image.new_from_array(pixels, interpretation="srgb")
