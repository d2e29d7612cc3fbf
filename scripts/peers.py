"""Canny's detector as four libraries ship it, each as a function of an image, sigmas in voxels, and two thresholds.

The upper threshold is a quantile of the gradient's magnitude, and the lower is a share of the upper.
"""

import numpy as np
from scipy import ndimage


def simpleitk(image, sigmas, quantile, share):
    import SimpleITK as sitk

    upper = float(np.quantile(ndimage.gaussian_gradient_magnitude(image, sigmas)[::2, ::2, ::2], quantile))
    variances = [float(sigma**2) for sigma in reversed(sigmas)]
    return sitk.GetArrayFromImage(
        sitk.CannyEdgeDetection(sitk.GetImageFromArray(image), share * upper, upper, variances)
    )


def diplib(image, sigmas, quantile, share):
    import diplib as dip

    return np.asarray(dip.Canny(image, [float(sigma) for sigma in reversed(sigmas)], share, quantile))


def scikit_image(image, sigmas, quantile, share):
    from skimage import feature, filters

    # Its gradient is an unscaled Sobel, 2 ** 2.5 times that of filters.sobel.
    upper = 2**2.5 * np.quantile([filters.sobel(filters.gaussian(one, sigmas[2])) for one in image[::4]], quantile)
    return np.array([feature.canny(one, sigmas[2], share * upper, upper, mode="nearest") for one in image])


def opencv(image, sigmas, quantile, share):
    import cv2

    gradient = np.array(np.gradient([cv2.GaussianBlur(one, None, sigmas[2]) for one in image], axis=(2, 1)))
    gradient = np.rint(gradient * (2**14 / abs(gradient).max())).astype(np.int16)
    upper = float(np.quantile(np.hypot(*gradient[:, ::4], dtype=float), quantile))
    return np.array(
        [cv2.Canny(dx, dy, share * upper, upper, L2gradient=True) for dx, dy in zip(*gradient, strict=True)]
    )


PEERS = {"SimpleITK 3D": simpleitk, "DIPlib 3D": diplib, "scikit-image 2D": scikit_image, "OpenCV 2D": opencv}
