"""Draw the middle slice of some labelled stacks side by side, with the outlines of what `segment` finds.

python scripts/segment_figure.py PICTURE STACK.h5 ...      the stacks are as for segment_accuracy.py
"""

import sys

import numpy as np
from PIL import Image
from segment_accuracy import read_scene

import streamtrack

HEIGHT = 360
GAP = 8
OUTLINE = (255, 196, 0)


def panel(path):
    """An RGB picture of the stack's largest middle section."""
    scene = read_scene(path)
    result = streamtrack.segment(scene.image, **scene.options)
    axis = int(np.argmin(scene.image.shape))
    image, labels = (each.take(each.shape[axis] // 2, axis) for each in (scene.image, result.region.values))
    rows, columns = (np.arange(size * HEIGHT // len(image)) * len(image) // HEIGHT for size in image.shape)
    grey = np.interp(image, np.percentile(image, [0.5, 99.5]), [0, 255])[np.ix_(rows, columns)]
    labels = labels[np.ix_(rows, columns)]
    picture = np.repeat(grey[..., None], 3, axis=2).astype(np.uint8)
    picture[1:, 1:][(labels[1:, 1:] != labels[:-1, 1:]) | (labels[1:, 1:] != labels[1:, :-1])] = OUTLINE
    return np.pad(picture, [(0, 0), (0, GAP), (0, 0)], constant_values=255)


if __name__ == "__main__":
    Image.fromarray(np.hstack([panel(path) for path in sys.argv[2:]])[:, :-GAP]).save(sys.argv[1], optimize=True)
