"""What people use today, each as a function of an image, sigmas in voxels, and two thresholds.

For Canny's detector, the upper threshold is a quantile of the gradient's magnitude, and the lower is a share of it.
"""

import numpy as np
from scipy import ndimage


def simpleitk_canny(image, lower, upper=None, sigmas=(1.5, 1.5, 1.5)):
    import SimpleITK as sitk

    variances = [float(sigma**2) for sigma in reversed(sigmas)]
    return sitk.CannyEdgeDetection(sitk.GetImageFromArray(image), float(lower), float(upper or 2 * lower), variances)


def simpleitk(image, sigmas, quantile, share):
    import SimpleITK as sitk

    upper = np.quantile(ndimage.gaussian_gradient_magnitude(image, sigmas)[::2, ::2, ::2], quantile)
    return sitk.GetArrayFromImage(simpleitk_canny(image, share * upper, upper, sigmas))


def scikit_image(image, sigmas, quantile, share):
    from skimage import feature, filters

    # Its gradient is an unscaled Sobel, 2 ** 2.5 times that of filters.sobel.
    upper = 2**2.5 * np.quantile([filters.sobel(filters.gaussian(one, sigmas[2])) for one in image[::4]], quantile)
    return np.array([feature.canny(one, sigmas[2], share * upper, upper, mode="nearest") for one in image])


def watershed(image, sigmas, quantile, share):
    """The outlines of basins between bright walls, in sections or in 3D. The thresholds set the basins' depth."""
    from skimage import segmentation

    smooth = ndimage.gaussian_filter(image, sigmas)
    depth = share * smooth.std() * 0.25 / np.sqrt(1 - quantile)
    in_sections = sigmas[0] < sigmas[1] / 2.5
    basins = [_basins(one, depth) for one in smooth] if in_sections else _basins(smooth, depth)
    return np.array([segmentation.find_boundaries(one, mode="outer") for one in basins])


def _basins(relief, depth):
    import SimpleITK as sitk

    found = sitk.MorphologicalWatershed(sitk.GetImageFromArray(relief), float(depth), markWatershedLine=False)
    return sitk.GetArrayFromImage(found)


def watershed_recipe(image, feature):
    """The usual scikit-image scripts: for objects a threshold that a watershed splits, and for cells deep basins."""
    from skimage import filters, morphology, segmentation

    relief = ndimage.gaussian_filter(image, 1.5) * (-1 if feature == "dark-line" else 1)
    if feature != "step":
        minima, _ = ndimage.label(morphology.h_minima(relief, relief.std() / 5))
        return segmentation.watershed(relief, minima)
    objects = relief > filters.threshold_otsu(relief.ravel())
    depth = ndimage.distance_transform_edt(objects)
    centres, _ = ndimage.label(objects & (ndimage.maximum_filter(depth, 21) == depth))
    return segmentation.watershed(-depth, centres, mask=objects)


STEP_PEERS = {"SimpleITK 3D Canny": simpleitk, "scikit-image Canny": scikit_image}
LINE_PEERS = {"SimpleITK watershed": watershed}
