"""Signs that a result of `track` is not what its user wanted, and what to try."""

from streamtrack.store.results import Result

#: Contours are specks if less than this share of their pixels continues the slice before.
LEAST_CARRIED_SHARE = 0.25
#: Slices that are this many pixels apart are sections, which need not resemble each other.
SECTION_SPACING = 4
#: Blank slices that a warning names.
NAMED_SLICES = 5


def warnings_of(result: Result) -> list[str]:
    """A sentence for each sign. Results of other kinds, and those that are not stored, have none."""
    provenance = result.provenance
    calibration = provenance.calibration
    if calibration is None or provenance.kind != "track" or not (counts := result.counts()):
        return []
    contours, carried = (int(each.sum()) for each in counts)
    warnings = []
    if calibration.layer_axis is not None and "zyx"[calibration.layer_axis] == provenance.axis:
        other = "x" if provenance.axis == "y" else "y"
        warnings.append(f"most surfaces lie in the plane of the slices, and leave no contour; try --axis {other}")
    elif not contours and calibration.blank:
        warnings.append("no contour was found, as all sampled voxels are equal; check --channel, --time and --crop")
    elif not contours:
        warnings.append("no contour was found; try a larger --sigma, another --feature, or --contrast 0")
    if carried < LEAST_CARRIED_SHARE * contours and _should_continue(result):
        warnings.append("the contours are mostly specks that do not last; try a larger --sigma, or another --feature")
    if blanks := provenance.details.get("blank_slices"):
        named = ", ".join(map(str, blanks[:NAMED_SLICES])) + (" and more" if len(blanks) > NAMED_SLICES else "")
        warnings.append(f"blank slices ({named}) have contours from their neighbours; --nodata leaves them out")
    if calibration.padding:
        value = calibration.padding.value
        warnings.append(f"{value:.9g} looks like padding, and is outlined; --nodata={value:.9g} leaves it out")
    return warnings


def _should_continue(result: Result) -> bool:
    """Whether a real surface would be carried from each slice to the next."""
    swept = result.provenance.orientation.swept
    step, *pixel = swept(result.geometry.spacing)
    uses_previous = result.provenance.settings["prior"] != "none"
    return uses_previous and swept(result.shape)[0] > 2 and step < SECTION_SPACING * min(pixel)
