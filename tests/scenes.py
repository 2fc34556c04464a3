"""Generated pictures with their scene graphs, in Visual Genome's format."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

COLOURS = {"red": (220, 30, 30), "green": (30, 170, 60), "blue": (40, 70, 220), "yellow": (240, 220, 30)}
SIDE = 160


def write_scenes(root, count):
    """Two shapes each. The first is above, or to the left of, the second."""
    Path(root, "VG_100K").mkdir(parents=True)
    files = {"image_data": [], "attributes": [], "relationships": []}
    for number in range(count):
        random, objects = np.random.default_rng(number), []
        image, vertical = Image.new("RGB", (SIDE, SIDE), (235, 235, 235)), random.random() < 0.5
        for place in (0, 1):
            size, colour, name = (
                int(random.integers(48, 68)),
                random.choice(list(COLOURS)),
                random.choice(["ball", "box"]),
            )
            along, across = 80 * place + int(random.integers(3, 10)), int(random.integers(35, 60))
            x, y = (across, along) if vertical else (along, across)
            draw = ImageDraw.Draw(image)
            (draw.ellipse if name == "ball" else draw.rectangle)(
                (x, y, x + size, y + size), COLOURS[colour], "black", 2
            )
            objects.append(
                {
                    "object_id": 2 * number + place,
                    "x": x,
                    "y": y,
                    "w": size,
                    "h": size,
                    "names": [name],
                    "attributes": [colour],
                }
            )
        image.save(f"{root}/VG_100K/{number}.jpg", quality=95)
        relation = {"predicate": "ABOVE" if vertical else "left of", "subject": objects[0], "object": objects[1]}
        files["image_data"].append({"image_id": number, "width": SIDE, "height": SIDE})
        files["attributes"].append({"image_id": number, "attributes": objects})
        files["relationships"].append({"image_id": number, "relationships": [relation]})
    for name, entries in files.items():
        Path(root, f"{name}.json").write_text(json.dumps(entries))
    return Path(root)
