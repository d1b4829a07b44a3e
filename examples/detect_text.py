"""Finds the text in a picture with one of PaddleOCR's detectors. It needs Pillow, and no Paddle.

python examples/detect_text.py ch_PP-OCRv3_det_infer page.png marked.png
"""

import argparse

import numpy as np
from PIL import Image

import tensorkiln

# The detectors take BGR pictures, normalised like this, whose sides are multiples of 32.
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
THRESHOLD = 0.3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the folder of a detector")
    parser.add_argument("picture")
    parser.add_argument("marked", help="where to write the picture with its text marked in red")
    arguments = parser.parse_args()

    pixels = np.array(Image.open(arguments.picture).convert("RGB"))
    height, width, _ = pixels.shape
    padded = np.pad(pixels, [(0, -height % 32), (0, -width % 32), (0, 0)], "edge")
    x = (padded[..., ::-1].astype(np.float32) / 255 - MEAN) / DEVIATION

    [probability] = tensorkiln.compile(arguments.model).run({"x": x.transpose(2, 0, 1)[None]}).values()
    is_text = probability[0, 0, :height, :width] > THRESHOLD

    pixels[is_text] = pixels[is_text] // 2 + np.array([127, 0, 0], np.uint8)
    Image.fromarray(pixels).save(arguments.marked)
    print(f"{is_text.mean():.1%} of the picture is text")


if __name__ == "__main__":
    main()
