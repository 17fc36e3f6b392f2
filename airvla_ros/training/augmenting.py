"""The same scene through another camera: other light, blur, noise, JPEG and a mount that is a little off."""

import functools

import cv2
import numpy as np

from airvla_ros.spec.signals import Array

_WARMTH = np.array([1, 0, -1])


@functools.cache
def _grain(side: int) -> Array:
    """Cutting a piece from this is much faster than drawing new noise."""
    return np.random.default_rng(0).standard_normal((2 * side, 2 * side, 3), np.float32)


def augmented(image: Array, rng: np.random.Generator) -> Array:
    """`image` is square. Hues change little, since an instruction may name them."""
    side, strength = len(image), rng.random()
    turn, zoom = rng.normal(0, 2 * strength), rng.normal(1, 0.015 * strength)
    mount = np.asarray(cv2.getRotationMatrix2D((side / 2, side / 2), turn, zoom), np.float64)
    mount[:, 2] += rng.normal(0, 0.018 * side * strength, 2)
    image = cv2.warpAffine(image, mount, (side, side), borderMode=cv2.BORDER_REPLICATE)
    if rng.random() < 0.25:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1.5))
    light = rng.normal(-0.15, 0.45) + rng.normal(0, 0.2) * _WARMTH + rng.normal(0, 0.04, 3)
    image = cv2.transform(image, np.diag(np.exp(strength * light)))
    if rng.random() < 0.25:
        top, left = rng.integers(side, size=2)
        grain = _grain(side)[top : top + side, left : left + side]
        image = cv2.addWeighted(image, 1, grain, rng.uniform(2, 10), 0, dtype=cv2.CV_8U)
    if rng.random() < 0.2:
        _, packed = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(25, 90))])
        image = np.asarray(cv2.imdecode(packed, cv2.IMREAD_COLOR))[..., ::-1]
    return image
