"""Signs that a result of `track` or `segment` is not what its user wanted, and what to try."""

from streamtrack.store.results import Result

#: Contours are specks if more than this share of their pixels are loose ends.
MOST_END_SHARE = 0.15
#: Blank slices that a warning names.
NAMED_SLICES = 5


def warnings_of(result: Result) -> list[str]:
    """A sentence for each sign. Results of other kinds, and those that are not stored, have none."""
    provenance = result.provenance
    if provenance.kind == "segment":
        return list(provenance.details["segmentation"]["warnings"])
    calibration = provenance.calibration
    if calibration is None or provenance.kind != "track" or not (counts := result.counts()):
        return []
    contours = counts[0].sum()
    warnings = []
    if calibration.layer_axis is not None and "zyx"[calibration.layer_axis] == provenance.axis:
        other = "x" if provenance.axis == "y" else "y"
        warnings.append(f"most surfaces lie in the plane of the slices, and leave no contour; try --axis {other}")
    elif not contours and calibration.blank:
        warnings.append("no contour was found, as all sampled voxels are equal; check --channel, --time and --crop")
    elif not contours:
        warnings.append("no contour was found; try a larger --sigma, another --feature, or --contrast 0")
    elif calibration.end_share > MOST_END_SHARE:
        warnings.append("the contours are mostly specks and short pieces; try a larger --sigma, or another --feature")
    if blanks := provenance.details.get("blank_slices"):
        named = ", ".join(map(str, blanks[:NAMED_SLICES])) + (" and more" if len(blanks) > NAMED_SLICES else "")
        warnings.append(f"blank slices ({named}) have contours from their neighbours; --nodata leaves them out")
    if calibration.padding:
        value = calibration.padding.value
        warnings.append(f"{value:.9g} looks like padding, and is outlined; --nodata={value:.9g} leaves it out")
    return warnings
