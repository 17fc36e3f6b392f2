"""The cameras' images in the order and at the size that a model reads."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from airvla_ros.spec.bundle import ResizeFilter
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.signals import Array
from airvla_ros.transforms.resize import fit_square


def model_views(
    images: Mapping[str, ArrayLike], cameras: Sequence[str], size: int, resize_filter: ResizeFilter
) -> list[Array]:
    views = []
    for camera in cameras:
        if camera not in images:
            raise InputError(f"no image from the camera '{camera}'; got {', '.join(images) or 'none'}")
        try:
            views.append(fit_square(np.asarray(images[camera]), size, resize_filter))
        except InputError as error:
            raise InputError(f"camera '{camera}': {error}") from error
    return views
