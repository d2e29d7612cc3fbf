"""The constants of edge detection. `scripts/constants.py` shows what each is worth."""

from streamtrack._simd.jit import f32

# Filtering

#: A voxel is a spike when it lies this many times the range of its neighbours beyond them, as well as past the limit.
SPIKE_RANGES = f32(1.0)
#: Kernel radius in sigmas. What lies beyond is 0.5% of the weight.
TRUNCATION = 2.8
#: Mirroring makes a leaning surface meet a face squarely. The kernel narrows by this share toward a face, to bend less.
FACE_NARROWING = 0.15
#: Smoothing pulls a curved step inward, and adding this share of the tangential second derivatives pushes it back.
#: A half would cancel the bias, but with more noise than that is worth.
CURVATURE_SHARE = f32(0.25)
#: Zero crossings are sought along an axis only if the normal's part along it is at least this share of the other's.
LEAST_ALIGNMENT = f32(0.2)

# Local noise

#: Patches more than this many times as rough as their tile are taken to hold an edge.
SMOOTH_PATCH = f32(1.4)
#: Roughness up to this many times the predicted is taken for chance. Well past it, as much is added for safety.
ROUGHNESS_ALLOWANCE = f32(1.06)
#: Under this share of the predicted roughness, the noise is taken to be lower too.
SMOOTHNESS_ALLOWANCE = f32(0.7)
#: A jump moves at least this share of a tile's patches the same way, each by this many deviations of the noise.
JUMP_SHARE = 0.85
JUMP_DEVIATIONS = f32(0.3)
#: Tiles that a face cuts to fewer patches than this are not estimated.
FEWEST_PATCHES = 4

# Background

#: A median slope counts if it is at least this share of its interquartile range; less is chance, among dense edges.
CONSISTENCY = f32(0.6)
#: It also counts if that range is under this many noise deviations: then there is nothing but noise around it.
NOISE_RANGE = f32(2.2)
#: The clutter is the response at the point of this rank, from the weakest. Edges through the tile do not reach it.
CLUTTER_RANK = 5
#: For lines that is the greatest curvature of their polarity. This factor gives it the size that the gradient has.
LINE_CLUTTER_GAIN = f32(2.45)

# Strength

#: The least strength of a candidate, in noise deviations, where these shares of the stack's contours are weak. Those
#: near it are mostly noise, so they pay for their time and their spurs only where much else is faint too.
LEAST_STRENGTHS = (3.5, 2.3)
AT_WEAK_SHARES = (0.05, 0.11)
#: The least strength within the slice.
LEAST_IN_PLANE_STRENGTH = 1.7
#: The most that the response along z may multiply a candidate's in-plane strength by.
GREATEST_LEAN_GAIN = f32(1.65)
#: Shading is taken off this many times over, since its estimate is no more exact than that.
BACKGROUND_MARGIN = f32(1.1)
#: An edge's flanks lie this many filter widths from it.
FLANK_WIDTHS = f32(2.5)
#: An edge as high as the texture has this strength. It can go on with a contour, but cannot start one.
TEXTURE_STRENGTH = 4.0
#: An edge that is this many times the clutter around it has that strength too, however low it is.
CLEAN_RATIO = 16.0
#: No candidate is taken where more than this share of the filter's weight fell on missing voxels.
MOST_LOST = f32(0.6)
