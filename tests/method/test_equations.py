"""Each kernel against its equation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from method import reference
from scenes import depth_below, filled, positions, waves
from scipy import ndimage

from streamtrack.core.boxes import grown, start_of
from streamtrack.method.calibration import Calibration
from streamtrack.method.detect import taps
from streamtrack.method.detect.candidates import RESPONSE, STRENGTH, VARIANCE, X, Y
from streamtrack.method.detect.constants import LEAST_STRENGTHS
from streamtrack.method.detect.slices import detect_edges, prompt_searches
from streamtrack.method.detect.smooth import smoothed
from streamtrack.method.model import Model
from streamtrack.method.settings import Settings
from streamtrack.method.track import evidence
from streamtrack.method.track.constants import HYSTERESIS_PRIOR, HYSTERESIS_REACH, LEAST_AGREEMENT
from streamtrack.method.track.dictionary import RING, dictionary
from streamtrack.method.track.sweep import sweep

SIGMAS = (1.0, 1.5, 1.3)
quick = settings(max_examples=15, deadline=None, derandomize=True)


def model_of(roughness=None, spike=1e9, texture=None, **options):
    calibration = Calibration(
        SIGMAS, 0.0, 10.0, (0.0,), (1.0,), (0.0,) * 3, roughness, spike, density=0.05, texture=texture
    )
    return Model(Settings(**options), calibration)


def sponge(seed, shape=(12, 40, 44), height=1.3):
    rng = np.random.default_rng(seed)
    return height * filled(depth_below(waves(rng, 22, shape))) + rng.normal(size=shape)


def records(candidates):
    """A slice's candidates with their rows by name."""
    table, vector = candidates.table, ("f4", 3)
    named = np.empty(
        table.shape[1], [("y", int), ("x", int), ("response", *vector), ("variance", *vector), ("strength", "f4")]
    )
    named["y"], named["x"], named["strength"] = table[[Y, X, STRENGTH]]
    named["response"], named["variance"] = table[RESPONSE : RESPONSE + 3].T, table[VARIANCE : VARIANCE + 3].T
    return named


def smoothed_volume(volume, sigmas):
    return np.array([*map(smoothed(volume, sigmas).pixels, range(len(volume)))])


@quick
@given(st.tuples(*[st.floats(0, 3)] * 3), st.sampled_from(["u1", "i2", "f8"]))
def test_smoothing_is_a_gaussian_filter(sigmas, dtype):
    volume = np.random.default_rng(0).uniform(0, 200, (20, 24, 37)).astype(dtype)
    radii = [taps.radius_of(sigma) for sigma in sigmas]
    inner = tuple(slice(radius, -radius) for radius in radii)
    np.testing.assert_allclose(
        smoothed_volume(volume, sigmas)[inner], reference.smooth(volume, sigmas, radii)[inner], 1e-4
    )


@quick
@given(st.tuples(*[st.floats(0, 3)] * 3), st.tuples(*[st.integers(1, 9)] * 3))
def test_smoothing_keeps_a_constant_up_to_the_faces_and_across_missing_voxels(sigmas, shape):
    volume = np.full(shape, 7.0)
    np.testing.assert_allclose(smoothed_volume(volume, sigmas), 7, 1e-5)
    volume[0, 0, 0] = np.nan
    np.testing.assert_allclose(smoothed_volume(volume, sigmas)[np.isfinite(volume)], 7, 1e-4)


def test_noise_covariance_holds_at_every_position():
    """Eq. 4, from the response to an impulse at each voxel in turn."""
    shape, model = (4, 9, 8), model_of()
    impulses = np.eye(np.prod(shape)).reshape(-1, *shape)
    tail_load = np.array([smoothed(impulse, SIGMAS).planes[..., : shape[2] + 2] for impulse in impulses], float)
    variances = np.stack(
        [(part[:, 1:-1, 1:-1, 1:-1] ** 2).sum(0) for part in np.gradient(tail_load, axis=(1, 2, 3))], -1
    )
    found = list(detect_edges([100 * np.random.default_rng(0).normal(size=shape)], model))
    assert sum(len(records(candidates)) for candidates in found) > 20
    for candidates in found:
        expected = (
            variances[candidates.z, records(candidates)["y"], records(candidates)["x"]] / model.calibration.span**2
        )
        np.testing.assert_allclose(records(candidates)["variance"], expected, 1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_candidates_of_steps_are_the_zero_crossings(seed):
    volume = sponge(seed, (20, 56, 60), height=5)
    gradient, hessian = reference.derivatives(reference.smooth(volume, SIGMAS, [taps.radius_of(s) for s in SIGMAS]))
    expected = reference.step_crests(gradient, reference.step_crest_value(gradient, hessian, np.array(SIGMAS)))
    found, inner = np.zeros(volume.shape, bool), np.zeros(volume.shape, bool)
    inner[5:-5, 7:-7, 7:-7] = True
    for candidates in detect_edges([volume], model_of()):
        pixels = records(candidates)[inner[candidates.z, records(candidates)["y"], records(candidates)["x"]]]
        found[candidates.z, pixels["y"], pixels["x"]] = True
        np.testing.assert_allclose(10 * pixels["response"], gradient[candidates.z, pixels["y"], pixels["x"]], atol=1e-5)
        assert np.all(pixels["strength"] >= min(LEAST_STRENGTHS))
        assert np.all(pixels["strength"] <= 1.0001 * np.sqrt((pixels["response"] ** 2 / pixels["variance"]).sum(1)))
    assert not (found & ~expected).any()
    clear = expected & inner & (np.hypot(gradient[..., 1], gradient[..., 2]) > 0.6)
    assert clear.sum() > 500
    assert found[clear].all()


@pytest.mark.parametrize("feature", ["bright-line", "dark-line"])
def test_the_response_to_a_wall_is_the_main_axis_of_the_hessian(feature):
    normal, polarity = np.array([2, 3, 6]) / 7, 1 if feature == "bright-line" else -1
    distance = positions((15, 40, 40)) @ normal
    volume = polarity * 50 * np.exp(-(distance**2) / 3)
    _, hessian = reference.derivatives(reference.smooth(volume, 1.5, 4))
    pixels = records(list(detect_edges([volume], model_of(feature=feature, sigma=(1.5,) * 3)))[7])
    pixels = pixels[(pixels["y"] > 6) & (pixels["y"] < 33)]
    values, vectors = np.linalg.eigh(-polarity * hessian[7, pixels["y"], pixels["x"]])
    assert len(pixels) == 26
    assert abs(distance[7, pixels["y"], pixels["x"]]).max() < 0.5
    np.testing.assert_allclose(abs(10 * pixels["response"]), abs(values[:, -1:] * vectors[..., -1]), 1e-2)


@quick
@given(st.integers(0, 1000))
def test_displacement_covariance_is_that_of_noisy_responses(seed):
    rng = np.random.default_rng(seed)
    normal, variances = rng.uniform(1, 3, 3) * rng.choice([-1, 1], 3), rng.uniform(1e-4, 1e-3, 3)
    expected = reference.displacement_covariance(normal, variances)
    sampled = np.cov(reference.displacement((normal + rng.normal(size=(50_000, 3)) * np.sqrt(variances)).T))
    np.testing.assert_allclose(expected, sampled, atol=0.03 * sampled.max())
    np.testing.assert_allclose(
        evidence.displacement_covariance(tuple(normal), tuple(variances)), expected.flat[[0, 1, 3]], 1e-5
    )
    np.testing.assert_allclose(evidence.displacement(tuple(normal)), reference.displacement(normal), 1e-5)


def consecutive(seed):
    """A slice's candidates, the seeds that it was handed, and its result."""
    model = model_of()
    found = list(detect_edges([sponge(seed)], model, origin=(0, seed, 3)))
    *_, before, after = sweep(found[:6], model, fields=["evidence", "probability"])
    return found[5], before.carried.hard_labels, {name: after.plane(name) for name in after.fields}


@pytest.mark.parametrize("seed", range(4))
def test_evidence_is_the_posterior_with_hysteresis_along_the_contour(seed):
    candidates, seeds, fields = consecutive(seed)
    pixels, place = records(candidates), np.column_stack([records(candidates)["y"], records(candidates)["x"]])
    expected = np.array([reference.posterior(candidate, seeds, evidence.birth_prior(0.05)) for candidate in pixels])
    units = np.rint(7 * pixels["response"][:, 1:] / np.hypot(*pixels["response"][:, 1:].T)[:, None]) / 7
    in_line = (abs(place[:, None] - place).max(-1) == 1) & (np.maximum(units @ units.T, 0) ** 4 > LEAST_AGREEMENT)
    reached = expected > 0.5
    for _ in range(HYSTERESIS_REACH):
        reached = reached | (in_line @ reached)
    odds = np.array([reference.odds_of(strength, HYSTERESIS_PRIOR) for strength in pixels["strength"]])
    expected = np.where(reached & (expected <= 0.5), np.maximum(expected, odds / (1 + odds)), expected)
    assert np.count_nonzero((expected > 0.01) & (expected < 0.99)) > 5
    np.testing.assert_allclose(fields["evidence"][*place.T], expected, rtol=5e-3, atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_relaxation_sums_the_whole_dictionary(seed):
    candidates, seeds, fields = consecutive(seed)
    start, inherited = np.zeros((*candidates.shape, 3)), np.zeros(candidates.shape, int)
    for y, x, normal in zip(
        records(candidates)["y"], records(candidates)["x"], records(candidates)["response"], strict=True
    ):
        start[y, x, 1 if abs(normal[1]) >= abs(normal[2]) else 2] = fields["evidence"][y, x]
        came_from = (y, x) - np.rint(evidence.displacement(tuple(normal)))
        for seed in seeds[abs(np.moveaxis(np.indices(seeds.shape), 0, -1) - came_from).max(-1) <= 1]:
            inherited[y, x] |= seed and (2 if np.diff(abs(reference.seed_normal(seed))) > 0 else 1)
    start[..., 0] = 1 - fields["evidence"]
    expected = reference.relaxed(start, inherited, dictionary(), candidates.origin)
    np.testing.assert_allclose(fields["probability"], expected, atol=2e-3)
    assert np.array_equal(fields["contour"], (expected > 0.5) * (1 + start[..., 1:].argmax(-1)))


def weight_of(window, inherited=0):
    window = np.array(window)
    return dictionary()[inherited, window[1, 1], sum(window[1 + y, 1 + x] * 3**k for k, (y, x) in enumerate(RING))]


def test_the_dictionary_is_closed_under_rotation_and_reflection():
    turned = np.array([0, 2, 1])
    for window in np.random.default_rng(0).choice(3, (3000, 3, 3), p=[0.6, 0.2, 0.2]):
        for inherited in range(3):
            weight = weight_of(window, inherited)
            assert (
                weight_of(window[::-1], inherited) == weight == weight_of(turned[np.rot90(window)], turned[inherited])
            )


def test_the_dictionary_prefers_thin_unbroken_contours_that_keep_their_direction():
    line = [[0, 0, 0], [1, 1, 1], [0, 0, 0]]
    corner, junction = [[0, 0, 0], [1, 1, 0], [0, 0, 2]], [[1, 0, 1], [0, 1, 0], [0, 2, 0]]
    gap, square = [[0, 0, 0], [1, 0, 1], [0, 0, 0]], [[1, 1, 0], [1, 1, 0], [0, 0, 0]]
    assert weight_of(line) >= weight_of(corner) > weight_of(junction) > weight_of(gap) > weight_of(square) == 0
    assert weight_of(line, inherited=1) > weight_of(line, inherited=2) > 0


@quick
@given(st.integers(0, 1000), st.integers(0, 19), st.integers(0, 199), st.integers(0, 199), st.booleans())
def test_a_window_with_its_halo_measures_exactly_what_the_volume_does(seed, z, y, x, missing):
    volume, model = sponge(seed, (20, 200, 200)), model_of(roughness=1.4, spike=3.0, texture=1.5)
    volume[seed % 20 :] += 3
    volume[..., 100 + seed % 50 :] *= 0.1
    volume[ndimage.binary_dilation(volume > 7.5, iterations=2) & missing] = np.nan
    core = (slice(z, z + 1), slice(y, y + 20), slice(x, x + 20))
    window = grown(core, model.halo, volume.shape)

    def core_of(candidates):
        pixels = records(candidates)
        pixels["y"] += candidates.origin[0]
        pixels["x"] += candidates.origin[1]
        return pixels[(y <= pixels["y"]) & (pixels["y"] < y + 20) & (x <= pixels["x"]) & (pixels["x"] < x + 20)]

    (part,) = detect_edges([volume[window]], model, origin=start_of(window), keep=range(z, z + 1))
    assert np.array_equal(core_of(part), core_of(list(detect_edges([volume], model))[z]))


@pytest.mark.parametrize("fields", [[], ["points"]])
def test_groups_stages_and_slabs_change_nothing(fields, monkeypatch):
    volume, model = sponge(0, (20, 900, 1000)).astype(np.float32), model_of(roughness=1.4, spike=3.0, texture=1.5)
    volume[7:, :500] += 3
    volume[3:5, 280:330, 100:300] = np.nan
    monkeypatch.setattr("streamtrack.method.detect.smooth.STAGE_PIXELS", volume.size)
    whole = list(detect_edges(volume[:, None], model, origin=(0, 13, 5), fields=fields))
    waiting = []
    for search in prompt_searches(volume[:, None], model, fields):  # each runs as late as it may
        whole += waiting
        waiting = search
    whole += waiting
    monkeypatch.setattr("streamtrack.method.detect.smooth.STAGE_PIXELS", 5000)
    staged = []
    for origin in (0, 13, 5), (0, 0, 0):
        staged += detect_edges(np.split(volume, [1, 8, 10]), model, origin=origin, fields=fields)
    for expected, found in zip(whole, staged, strict=True):
        assert np.array_equal(found.table, expected.table)
        assert np.array_equal(found.missing, expected.missing)
