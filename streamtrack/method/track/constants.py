"""The constants of the tracker. `scripts/constants.py` shows what each is worth."""

from streamtrack._simd.jit import f32

# The evidential field

#: Displacement and its covariance diverge where a surface faces z. The caps keep a label's reach finite, in pixels.
LONGEST_DISPLACEMENT = 8
KERNEL_RADIUS = 3
#: Variance added to eq. 9 across the contour, for rounding to pixels, and its growth with displacement, for curvature.
ROUNDING_VARIANCE = f32(0.35)
CURVATURE_VARIANCE = f32(0.06)
#: Variance added along the contour, so that the kernels of neighbouring hard labels merge into a band.
TANGENT_VARIANCE = f32(2.0)
#: The proximity tracker's round kernel, in pixels squared, and its radius.
PROXIMITY_VARIANCE = f32(1.0)
PROXIMITY_RADIUS = 2.0
#: Variance of an edge's whitened response, against 1 for noise. It sets the strength that continues a contour.
EDGE_VARIANCE = f32(16.0)
#: Prior that a contour starts at a pixel with no support: in an empty stack, and at most, in a crowded one. These
#: need 6.3 and 5.1 noise deviations. Between them it grows with the square of the share of voxels on contours.
RAREST_BIRTHS = 1.5e-7
COMMONEST_BIRTHS = 1e-4
BIRTHS_BY_DENSITY = 1e-2
#: Odds are cut off here, so that the dictionary can still overrule the strongest response.
GREATEST_ODDS = f32(600)

# Hysteresis

#: A likely contour supports its continuation for this many pixels, with a prior that makes 2.8 deviations just likely,
#: and as long as their normals agree this well. Relaxation settles the rest.
HYSTERESIS_REACH = 16
HYSTERESIS_PRIOR = f32(0.42)
LEAST_AGREEMENT = f32(0.4)

# Relaxation

#: Rounds in which every undecided pixel is updated. Their number bounds a label's reach.
ITERATIONS = 2
#: Neighbours take a probability this close to 0 or 1 as certain. Once an update leaves it so, it is final.
DECIDED = f32(0.03)
#: Weights of entries whose centre is on a contour.
LONE_PIXEL = 0.05
END = 0.5
CORNER = 0.5
JUNCTION = 0.3
ELBOW = 1e-5  # the contour would be as connected without the centre
CROSSWISE = 0.3  # for each neighbour that lies across the direction that both it and the centre are labelled with
#: Weights of entries whose centre is background.
BEYOND_END = 0.25
GAP = 0.02
#: Weight of the entries outside the partition, whose centre has turned since the previous slice.
TURNED = 0.7
