"""DICOM series."""

import formats
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal


def save(folder, stack, prefix="IM", each=lambda z: {}, **tags):
    """Names and instance numbers run in another order than the positions."""
    for z, number in enumerate(np.random.default_rng(1).permutation(len(stack))):
        dataset = formats.dicom_slice(stack[z], z, InstanceNumber=int(number), SliceThickness=9, **tags | each(z))
        dataset.save_as(folder / f"{prefix}{number}.z{z}", enforce_file_format=True)


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return [dataset]


def test_each_slice_has_its_own_rescale_and_padding(tmp_path, stack, read, opened):
    stack = stack.astype("i2")
    stack[:, :3] = -2000
    save(tmp_path, stack, each=lambda z: {"RescaleSlope": 1 + z}, RescaleIntercept=-1024, PixelPaddingValue=-2000)
    (tmp_path / "README").write_text("not a slice")
    expected = stack * np.arange(1, 13)[:, None, None] - 1024.0
    expected[:, :3] = np.nan
    assert_array_equal(read(tmp_path), expected)
    assert opened(tmp_path).geometry.spacing == formats.SPACING


def test_a_tilted_sagittal_series_is_placed_exactly(tmp_path, stack, read, opened):
    def position(z):
        return {"ImagePositionPatient": [5 - 2 * z, 7 + 0.5 * z, 9]}

    save(tmp_path, stack, each=position, ImageOrientationPatient=[0, 1, 0, 0, 0, -1])
    geometry = opened(tmp_path).geometry
    assert_array_equal(read(tmp_path), stack)
    assert geometry.spacing == (2, 0.75, 0.5)
    left, back, up = 5 - 2 * 3, 7 + 0.5 * 3 + 0.5 * 10, 9 - 0.75 * 4
    assert_allclose(geometry.affine @ [3, 4, 10, 1], [-left, -back, up, 1])


def test_rounded_positions_are_even(tmp_path, stack, opened):
    save(tmp_path, stack, each=lambda z: {"ImagePositionPatient": [0, 0, round(z * 0.625, 1)]})
    assert opened(tmp_path).geometry.spacing[0] == pytest.approx(0.625, abs=0.005)


def test_a_missing_slice_is_named(tmp_path, stack, refusal):
    save(tmp_path, stack)
    next(tmp_path.glob("*.z5")).unlink()
    message = refusal(tmp_path)
    assert "missing a slice" in message and ".z4 and " in message and ".z6, which are 3 mm apart" in message


@pytest.mark.parametrize(
    ("tags", "words"),
    [
        ({"ImagePositionPatient": [10, -6, 3]}, "lie at one position"),
        ({"ImagePositionPatient": [10, -6, 20.2]}, "mm apart"),
        ({"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "differ in orientation"),
        ({"ImagePositionPatient": [14, -6, 19.5]}, "shifted against each other"),
        ({"Rows": 30}, "shape (30, 45)"),
    ],
)
def test_an_odd_slice_is_refused(tmp_path, stack, refusal, tags, words):
    save(tmp_path, stack, each=lambda z: tags if z == 11 else {})
    assert words in refusal(tmp_path)


def test_two_series_are_listed(tmp_path, stack, read, refusal):
    save(tmp_path, stack, "A", SeriesNumber=7, SeriesDescription="T2")
    save(tmp_path, stack[:4] + 1, "B", SeriesNumber=3, SeriesDescription="T1", SeriesInstanceUID="2.25.2")
    assert "0 (series 3, T1, 4 slices), 1 (series 7, T2, 12 slices)" in refusal(tmp_path)
    assert_array_equal(read(tmp_path, dataset=1), stack)
    assert_array_equal(read(tmp_path / "B*"), stack[:4] + 1)


@pytest.mark.parametrize("is_compressed", [False, True])
def test_an_enhanced_file_holds_the_series(tmp_path, stack, read, opened, is_compressed):
    dataset = formats.dicom_slice(stack, 0, SOPClassUID=pydicom.uid.EnhancedCTImageStorage)
    dataset.SharedFunctionalGroupsSequence = item(
        PixelMeasuresSequence=item(PixelSpacing=[0.3, 0.2]), PixelValueTransformationSequence=item(RescaleSlope=2)
    )
    dataset.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=item(ImagePositionPatient=[0, 0, -4 * z]))[0] for z in range(12)
    ]
    if is_compressed:
        dataset.compress(pydicom.uid.RLELossless)
    dataset.save_as(tmp_path / "in.DCM", enforce_file_format=True)
    assert_array_equal(read(tmp_path / "in.DCM"), stack[::-1] * 2)
    assert opened(tmp_path / "in.DCM").geometry.spacing == (4, 0.3, 0.2)


@pytest.mark.parametrize("is_compressed", [False, True])
def test_reading_frames_parses_no_header_and_walks_no_fragments(tmp_path, stack, opened, monkeypatch, is_compressed):
    dataset = formats.dicom_slice(stack, 0, SpacingBetweenSlices=2)
    if is_compressed:
        dataset.compress(pydicom.uid.RLELossless)
        frames = pydicom.encaps.generate_frames(dataset.PixelData, number_of_frames=12)
        dataset.PixelData = pydicom.encaps.encapsulate(list(frames), has_bot=False)
    dataset.save_as(tmp_path / "in.dcm", enforce_file_format=True)
    volume = opened(tmp_path / "in.dcm")
    monkeypatch.delattr(pydicom.filereader, "read_dataset")
    monkeypatch.delattr(pydicom.encaps, "parse_fragments")
    assert_array_equal(volume.read(np.s_[0:12, 0:34, 0:45]), stack)


@pytest.mark.parametrize(
    "tags", [{"SpacingBetweenSlices": 3}, {"GridFrameOffsetVector": [3 * z for z in range(12)], "DoseGridScaling": 2}]
)
def test_frames_with_one_position(tmp_path, stack, read, opened, tags):
    formats.dicom_slice(stack, 0, **tags).save_as(tmp_path / "in.dcm", enforce_file_format=True)
    assert_array_equal(read(tmp_path / "in.dcm"), stack * tags.get("DoseGridScaling", 1))
    assert_allclose(opened(tmp_path / "in.dcm").geometry.affine @ [2, 0, 0, 1], [-10, 6, 9, 1])


@pytest.mark.parametrize(
    ("tags", "words"),
    [
        ({"ImageType": ["ORIGINAL", "MOSAIC"]}, "Siemens mosaic"),
        ({"NumberOfSlices": 6}, "several stacks"),
        ({"FrameTime": 40}, "--dims"),
    ],
)
def test_frames_that_are_not_one_stack_are_refused(tmp_path, stack, refusal, tags, words):
    formats.dicom_slice(stack, 0, **tags).save_as(tmp_path / "in.dcm", enforce_file_format=True)
    assert words in refusal(tmp_path / "in.dcm")
