"""The constants of calibration. `scripts/constants.py` shows what each is worth."""

# Samples

#: The boxes that are read, in voxels, and their number.
SAMPLE_SHAPE = (32, 128, 128)
SAMPLES = 6
#: Boxes that have been looked at after each round of scouting. The last finds a specimen that fills 1% of the volume
#: 99 times in 100.
SCOUT_ROUNDS = (32, 128, 512)
#: A box holds structure if its binned image bends this many times as much as white noise would make it.
STRUCTURE_RATIO = 2.5
#: The range of intensities leaves out this share at each end, for hot pixels, but keeps this much of the whole range.
OUTLYING_SHARE = 0.002
LEAST_RANGE = 1e-4

# Noise

#: In voxels: the scale that noise is measured on, the one that finds the structure to avoid, and the one at which
#: enlarged, denoised or compressed noise shows what is left of it.
FINE_SCALE = 0.5
GUIDE_SCALE = 1.25
COARSE_SCALE = 2.5
#: The least noise: as a share of the intensity range, for rounding in float32, and of the step between values.
ROUNDING_NOISE = 1e-4
QUANTISATION_NOISE = 0.3
#: Share of the readings, those with the weakest response, that noise is measured on. In crowded samples it falls as
#: far as the second figure, to keep to a squared response that noise often has: the third, in noise variances.
QUIET_SHARE = 0.3
QUIETEST_SHARE = 0.04
NOISE_ACTIVITY = 4.0
#: At rare intensities, as inside small objects, where nothing is far from an edge, this much is allowed.
RARE_ACTIVITY = 16.0
#: Readings that one estimate should have, for an error of 4%. A range of intensity with fewer, as in a small bright
#: object, needs the second number, and must differ from its neighbours by this many standard errors.
ENOUGH_READINGS = 400
LEAST_READINGS = 40
DISTINCT_ERRORS = 3.0
#: Readings beyond this many deviations are taken for structure.
OUTLIER_DEVIATIONS = 4.0
#: A shorter correlation length, in voxels, may be chance in white noise.
LEAST_CORRELATION = 0.35
#: Noise is the same beside edges as away from them. The mixed derivative is excited by structure if beside edges it is
#: this many times the fine scale's estimate (partly, and wholly); or, at coarser scales, this many times what it is
#: away from them.
FINE_EXCESS = (1.25, 1.6)
COARSE_GROWTH = 1.1
#: If less than this share of the varying voxels lies clear of constant regions, they are the edges between those.
OPEN_SHARE = 0.4
#: The usual roughness is at least this share of what the noise should give. Tiles of a smooth phantom have far less.
LEAST_ROUGHNESS = 0.7
#: Coarse noise raises the mixed derivative by at least this factor. The gradient lies lower in the spectrum, so it may
#: rise by this power of that.
COARSE_EXCESS = 1.2
SPECTRUM_POWER = 3
#: A reading of a filter's noise may be this much too low by chance, for each voxel of its sigma. Acting on that would
#: raise false alarms severalfold.
CHANCE_DROP = 0.035
#: Noise that is this many times higher on both sides of some intensity is measured again, on tiles that are alike.
VALLEY_FACTOR = 1.3
#: The variance of photon noise rises with the intensity by one photon, which is at most this many deviations.
STEEPEST_RISE = 4.0
#: Noise that rises across the sampled intensities by this factor goes on rising, as photon noise does.
RISING_FACTOR = 1.15
#: Samples are crowded if the tail of their gradient is this many times as long as in noise, or if their Laplacian,
#: which noise leaves symmetric, has this skew. Correlated noise is then taken to be low enough to leave their dominant
#: edges this many deviations high.
CROWDED_TAIL = 1.09
CROWDED_SKEW = 0.055
DOMINANT_SNR = 8.0
#: A hot or dead pixel lies this many deviations of the strongest noise beyond its neighbours.
SPIKE_DEVIATIONS = 4.0
#: Layers lie in the slices' plane if edges that face along the sweep are this many times as common as all others.
LAYER_RATIO = 3.0

# Texture

#: Candidates from this signal-to-noise ratio on stand for the sample's contours.
CLEAR_SNR = 5.0
#: A seam lies between tiles whose noise variances differ by this factor.
SEAM_FACTOR = 6.0
#: Edges of some height are texture if more than one of their pixels in this many is a loose end, and they are under
#: this many times the response around them.
PIXELS_AN_END = 20.0
TEXTURE_OVER_CLUTTER = 2.8
#: In calmer surroundings they must be more broken, and under this share of the dominant edges.
PIXELS_AN_END_IF_CALM = 11.0
MINOR_SHARE = 0.18
#: Samples have no texture if loose ends are the first of these shares of their contours, and surely from the second.
TEXTURED_END_SHARES = (0.003, 0.015)

# Scale

#: The scales that are tried, in voxels of the middle spacing, and the one for samples in which none finds anything.
SCALES = (0.8, 1.0, 1.25, 1.55, 1.9, 2.3, 2.8, 3.4, 4.1, 5.0)
FALLBACK_SCALE = 1.9
#: Slices are often further apart than the file says. This share of the scale along z is tried too, and is taken if it
#: has this many times the merit.
FLATTENING = 0.25
FLAT_MARGIN = 1.3
#: A candidate counts half at this signal-to-noise ratio, and is weak up to this strength.
HALF_COUNTED = 9.0
WEAK_STRENGTH = 6.0
#: A neighbour of this strength lets a contour go on.
CONTINUING_STRENGTH = 3.0
#: The Laplacian over the gradient, in sigmas, from which a candidate is partly, and wholly, the filter's own shape.
UNRESOLVED = (0.4, 0.7)
#: A scale's merit is its length of contour, times exp(-END_COST * the share of loose ends), and less for the detail
#: that smoothing loses: over the scale to the power SCALE_POWER.
END_COST = 20.0
SCALE_POWER = 0.45
#: Noise alone stays under this merit.
CHANCE_MERIT = 2e-5
