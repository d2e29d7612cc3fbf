"""Lanes give what numpy gives, and no result depends on the width of the CPU's vectors."""

import os
import platform
import subprocess
import sys

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamtrack
from streamtrack._simd import lanes
from streamtrack._simd.jit import f32, inline
from streamtrack._simd.lanes import LANES, compress_store, exp, four_bytes, indices, mask_of, run, where
from streamtrack.method.detect.despike import SPIKE_RANGES, despike

quick = settings(max_examples=40, deadline=None, derandomize=True)
sizes = st.integers(0, 5 * LANES)


@inline
def formula(a, b):
    return where((a > b) | (b == 3), lanes.fma(a, b, 1), lanes.sqrt(abs(-a)) / max(b, f32(1))) + lanes.rint(
        min(a, f32(2))
    )


@inline
def over_runs(a, b, out):
    for first in range(0, len(a), LANES):
        at = run(first, len(a) - first)
        out[at] = formula(a[at], b[at])


@quick
@given(sizes, st.sampled_from(["u1", "i1", "u2", "i2", "i4", "f4"]))
def test_a_function_gives_each_lane_what_it_gives_one_number(size, dtype):
    rng = np.random.default_rng(size)
    a, b = rng.normal(0, 4, size).astype("f4"), rng.integers(-5, 6, size).astype(dtype)
    out = np.full(size + LANES, -7, "f4")
    over_runs(a, b, out)
    b = b.astype("f4")
    assert np.array_equal(out[:size], [formula(*pair) for pair in zip(a, b, strict=True)])
    expected = np.where((a > b) | (b == 3), a * b + 1, np.sqrt(abs(a)) / np.maximum(b, 1)) + np.rint(np.minimum(a, 2))
    np.testing.assert_allclose(out[:size], expected, rtol=1e-6, atol=1e-6)
    assert (out[size:] == -7).all()


@inline
def copy_one(source, out):
    out[run(0, 1)] = source[run(0, 1)]


@pytest.mark.parametrize("dtype", ["u1", "u2", "i4", "f4"])
def test_a_run_of_one_writes_one_item(dtype):
    out = np.full(LANES, 9, dtype)
    copy_one(np.full(LANES, 5, "f4"), out)
    assert out.tolist() == [5] + [9] * (LANES - 1)


@inline
def moved(octets, places, targets, words, listed):
    count = 0
    for first in range(0, len(places), LANES):
        at = run(first, len(places) - first)
        words[where(mask_of(at), targets[at], len(places))] = four_bytes(octets, places[at])
        count = compress_store(listed, count, indices(at), mask_of(at) & (octets[places[at]] > 127))
    return count


@quick
@given(sizes)
def test_gathering_scattering_and_listing(size):
    rng = np.random.default_rng(size)
    octets, places, targets = rng.integers(0, 256, 99, "u1"), rng.integers(0, 96, size, "i4"), rng.permutation(size)
    words, listed = np.zeros(size + 1, "i4"), np.zeros(size + LANES, "i4")
    count = moved(octets, places, targets.astype("i4"), words, listed)
    assert words[targets].tobytes() == b"".join(octets[at : at + 4].tobytes() for at in places)
    assert np.array_equal(listed[:count], np.flatnonzero(octets[places] > 127))


@inline
def rearranged(values, table, places, out):
    at = run(0, LANES)
    out[0][at] = lanes.lagged(values[at], values[at + LANES])
    out[1][at] = values[lanes.scattered(places[at]) + 3]
    out[2][at], out[3][at], out[4][at], out[5][at] = lanes.four_floats(table, places[at])
    return lanes.total(places[at])


def test_lagging_stencils_columns_and_totals():
    rng = np.random.default_rng(0)
    values, table, places = rng.random(50, "f4"), rng.random((40, 4), "f4"), rng.integers(0, 40, LANES, "i4")
    out = np.empty((6, LANES), "f4")
    assert rearranged(values, table, places, out) == places.sum()
    assert np.array_equal(out, [values[LANES - 1 : 2 * LANES - 1], values[places + 3], *table[places].T])


@quick
@given(sizes, sizes, sizes, st.sampled_from(["u1", "i4"]))
def test_a_filled_stretch_is_a_run(before, length, after, dtype):
    row = np.zeros(before + length + 1 + after, dtype)
    lanes.fill(row, before, before + length + 1, 7)
    assert row.tolist() == [0] * before + [7] * (length + 1) + [0] * after
    assert lanes.end_of_run(row, before) == before + length + 1


def test_a_rough_inverse_is_within_an_eighth():
    values = np.geomspace(1e-20, 1e20, 3001, dtype="f4")
    np.testing.assert_allclose([*map(lanes.rough_inverse, values)], 1 / values.astype(float), rtol=0.125)


@inline
def count_flags(values, out):
    at = run(0, LANES)
    out[at] = (values[at] > 0) + (values[at] > 1)


def test_arithmetic_on_flags_is_refused():
    with pytest.raises(numba.TypingError, match="use `where`"):
        count_flags(np.zeros(LANES, "f4"), np.zeros(LANES, "i4"))


def test_exp_has_five_digits():
    exponents = np.linspace(-80, 80, 3001, dtype="f4")
    np.testing.assert_allclose([*map(exp, exponents)], np.exp(exponents.astype(float)), rtol=1e-5)


@quick
@given(st.integers(2, 6), st.integers(2, 4 * LANES), st.sampled_from(["u1", "i2", "u2", "f4"]))
def test_spikes_are_clipped_to_their_neighbours(height, width, dtype):
    rng, limit = np.random.default_rng(width), 20
    image = (rng.integers(100, 120, (height, width)) + rng.choice([0] * 9 + [-90, 40, 90], (height, width))).astype(
        dtype
    )
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, "reflect"), (3, 3)).reshape(height, width, 9)
    _, low, *_, high, _ = np.sort(np.delete(windows, 4, -1).astype(float)).transpose(2, 0, 1)
    is_spike = np.maximum(image - high, low - image) > limit + SPIKE_RANGES * (high - low)
    out = np.zeros((height, width), dtype)
    assert not despike(image, f32(limit), f32(0), f32(1), out)
    assert np.array_equal(out, np.where(is_spike, image.clip(low, high), image).astype(dtype))


CHECKED_PROGRAM = """
import sys
import numpy as np
import pytest
import streamtrack
from streamtrack._simd.jit import inline
from streamtrack._simd.lanes import LANES, indices, run

assert LANES == int(sys.argv[1])

@inline
def overrun(row, gathers):
    at = run(1, LANES)
    row[run(0, LANES)] = row[indices(at)] if gathers else row[at]

for gathers in False, True:
    with pytest.raises(IndexError):
        overrun(np.zeros(LANES, "f4"), gathers)
for name, options in {jobs}.items():
    streamtrack.track(np.load(name + ".npy"), name + ".zarr", **options)
streamtrack.segment(np.load("steps.npy"), "phases.zarr", phases=3)
streamtrack.export_result("phases.zarr", "phases.csv", intensity=np.load("steps.npy"))
streamtrack.export_result("phases.zarr", "phases.stl")
"""
#: A CPU without vectors of 8, and a request for 16 lanes that runs on any CPU with AVX2.
BUILDS = {
    8: {"NUMBA_CPU_NAME": "nehalem", "NUMBA_CPU_FEATURES": ""},
    16: {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+avx512f,-avx512f"},
}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 CPUs")
@pytest.mark.parametrize("width", BUILDS)
def test_a_bounds_checked_build_of_either_width_gives_the_same_bits(tmp_path, pores, width):
    jobs = {
        "steps": {"fields": ["probability", "offset"], "block": (16, 64, 64)},
        "lines": {"feature": "dark-line", "contrast": 50},
        "tiny": {},
    }
    for name, shape in zip(jobs, [(20, 70, 83), (7, 33, 128), (1, 2, 3)], strict=True):
        np.save(tmp_path / name, pores(shape))
    checked = BUILDS[width] | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-c", CHECKED_PROGRAM.format(jobs=jobs), str(width)]
    subprocess.run(command, cwd=tmp_path, env=os.environ | checked, check=True)
    assert streamtrack.open_result(tmp_path / "steps.zarr").contour.any()
    for name, options in jobs.items():
        own = streamtrack.track(np.load(tmp_path / f"{name}.npy"), tmp_path / f"own-{name}.zarr", **options)
        assert own.equals(streamtrack.open_result(tmp_path / f"{name}.zarr"))
    image = np.load(tmp_path / "steps.npy")
    phases = streamtrack.segment(image, phases=3)
    for suffix, options in {"csv": {"intensity": image}, "stl": {}}.items():
        streamtrack.export_result(phases, tmp_path / f"own.{suffix}", **options)
        assert (tmp_path / f"own.{suffix}").read_bytes() == (tmp_path / f"phases.{suffix}").read_bytes()


def test_a_cached_kernel_is_rebuilt_when_a_file_beside_it_changes(tmp_path):
    (tmp_path / "outer.py").write_text(
        "from inner import NUMBER\nfrom streamtrack._simd.jit import lean_kernel\n"
        "@lean_kernel\ndef give():\n    return NUMBER\n"
        "print(give(), sum(give.stats.cache_hits.values()))"
    )

    def run_outer():
        return subprocess.check_output([sys.executable, "-B", "outer.py"], cwd=tmp_path, text=True).split()

    (tmp_path / "inner.py").write_text("NUMBER = 1")
    assert [run_outer(), run_outer()] == [["1", "0"], ["1", "1"]]
    (tmp_path / "inner.py").write_text("NUMBER = 2")
    assert run_outer() == ["2", "0"]
