"""Planes as the data of a page, from which its script draws them."""

import base64
import io
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from PIL import Image

from streamtrack.report.overlay import grey_range, sampled_intensities
from streamtrack.report.stack import Plane, Stack
from streamtrack.report.upright import Arrangement

CODES = 256
#: The quantiles between which codes are spread. Rarer intensities are clipped.
QUANTILES = np.linspace(1e-4, 1 - 1e-4, 4097)
#: Intensities are first rounded to this many even steps, so that a table can give their codes.
FINE_STEPS = 2**16


@dataclass(frozen=True)
class GreyCodes:
    """8-bit codes for intensities, closest together where intensities are common (companding).

    In even steps, a CT's soft tissue would get a dozen codes of 256, which no grey window could spread again.

    Attributes
    ----------
    intensities
        The intensity that each code stands for, rising.
    window
        The intensities that are black and white at first.
    """

    intensities: np.ndarray
    window: tuple[float, float]
    _code_of_step: np.ndarray

    @classmethod
    def fitted(cls, images: Sequence[np.ndarray]) -> Self:
        window = grey_range(images)
        sample = np.sort(sampled_intensities(images))
        knots = np.unique([*window, *(sample[(QUANTILES * sample.size).astype(int)] if sample.size else ())])
        counts = 1 + np.diff(np.searchsorted(sample, knots))
        # The density of codes is the root of that of the intensities.
        knot_codes = np.r_[0, np.sqrt(counts * np.diff(knots)).cumsum()]
        knot_codes *= (CODES - 1) / knot_codes[-1]
        steps = np.linspace(knots[0], knots[-1], FINE_STEPS)
        code_of_step = np.interp(steps, knots, knot_codes).round().astype(np.uint8)
        return cls(np.interp(np.arange(CODES), knot_codes, knots), window, code_of_step)

    def encode(self, image: np.ndarray) -> np.ndarray:
        """Missing data gets the lowest code."""
        low, high = self.intensities[[0, -1]]
        with np.errstate(over="ignore"):
            steps = (image - low) * ((FINE_STEPS - 1) / (high - low))
        return self._code_of_step[np.fmin(np.fmax(steps + 0.5, 0), FINE_STEPS - 1).astype(np.uint16)]


def plane_data(plane: Plane, stack: Stack, codes: GreyCodes) -> dict[str, Any]:
    """A plane as JSON: upright, with the input's indices. Its image is rounded to the codes."""
    arrangement = Arrangement.of(plane, stack)
    layers = dict(plane.layers)
    if stack.id_variable == "region":
        layers.pop("contour", None)  # the page outlines regions itself
    return {
        "axis": stack.orientation.swept("zyx")[plane.normal],
        "index": stack.start[plane.normal] + plane.index,
        "down": asdict(arrangement.down),
        "across": asdict(arrangement.across),
        # Not JPEG, whose errors a narrow grey window would turn into specks.
        "image": data_url(Image.fromarray(arrangement.apply(codes.encode(plane.image))), "png"),
        "layers": {name: _deflated(arrangement.apply(values)) for name, values in layers.items()},
    }


def data_url(picture: Image.Image, kind: str) -> str:
    encoded = io.BytesIO()
    picture.save(encoded, kind, quality=85, compress_level=1)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _deflated(values: np.ndarray) -> dict[str, str]:
    """Whole numbers in their narrowest type. Not as a picture, whose pixels a browser's privacy mode may alter."""
    dtype = np.promote_types(np.min_scalar_type(int(values.min())), np.min_scalar_type(int(values.max())))
    deflated = zlib.compress(values.astype(dtype.newbyteorder("<")).data, 3)
    return {"type": dtype.name, "data": base64.b64encode(deflated).decode()}
