"""Samples of interpolation, grids and patches."""

from fvjp._samples.sample import Sample, between, mask, normal

TABLE = [
    Sample("interpolate", normal(1, 2, 3, 3), (2, 5), mode="bilinear"),
    Sample("interpolate", normal(2, 2, 7), 3),
    Sample("interpolate", normal(1, 2, 3, 4), scale_factor=2),
    Sample("interpolate", normal(1, 2, 3, 4, 5), scale_factor=(1.7, 0.6, 1), mode="nearest-exact"),
    Sample("interpolate", normal(2, 2, 5), scale_factor=1.7, mode="linear"),
    Sample("interpolate", normal(2, 2, 5), None, 1.7, "linear", recompute_scale_factor=True),
    Sample("interpolate", normal(1, 2, 4, 5), (7, 1), mode="bilinear", align_corners=True),
    Sample("interpolate", normal(1, 2, 3, 4, 2), (2, 7, 4), mode="trilinear"),
    Sample("interpolate", normal(1, 2, 4, 7), (9, 3), mode="bicubic"),
    Sample("interpolate", normal(1, 2, 4, 7), (6, 4), mode="bicubic", align_corners=True),
    Sample("interpolate", normal(1, 2, 4, 23), (6, 4), mode="bilinear", antialias=True),
    Sample("interpolate", normal(1, 2, 9, 5), None, (0.4, 1.5), "bicubic", antialias=True),
    Sample("interpolate", normal(1, 2, 9, 5), (4, 8), mode="lanczos", antialias=True),
    Sample("interpolate", normal(1, 2, 5, 7), scale_factor=0.6, mode="area"),
    Sample("interpolate", normal(0, 2, 3, 3), 4, mode="bilinear"),
    Sample("grid_sample", normal(1, 2, 3, 3), between(-1.2, 1.2, 1, 2, 2, 2), align_corners=False),
    *(
        Sample("grid_sample", normal(2, 3, 4, 5), between(-4, 4, 2, 5, 6, 2), *options)
        for options in [
            ("bilinear", "zeros", True),
            ("bilinear", "border", True),
            ("bilinear", "reflection", False),
            ("nearest", "zeros", False),
            ("nearest", "reflection", True),
            ("bicubic", "zeros", False),
            ("bicubic", "border", False),
            ("bicubic", "reflection", True),
        ]
    ),
    Sample(
        "grid_sample", normal(2, 2, 3, 4, 2), normal(2, 2, 3, 2, 3), "bilinear", "border", False
    ),
    Sample("grid_sample", normal(1, 2, 3, 1, 4), normal(1, 2, 3, 2, 3), "nearest", "zeros", True),
    Sample("grid_sample", normal(0, 2, 3, 3), normal(0, 2, 2, 2), align_corners=False),
    Sample("affine_grid", normal(2, 2, 3), (2, 1, 2, 3), False),
    Sample("affine_grid", normal(1, 2, 3), (1, 3, 1, 4), False),
    Sample("affine_grid", normal(2, 3, 4), (2, 1, 2, 3, 4), True),
    Sample("unfold", normal(1, 2, 3, 3), 2),
    Sample("unfold", normal(2, 6, 7), (2, 3), (2, 1), (1, 2), (1, 3)),
    Sample("unfold", mask(1, 2, 3, 4), 2, padding=1),
    Sample("unfold", normal(0, 2, 4, 4), 2, stride=2),
    Sample("fold", normal(1, 8, 4), 3, 2),
    Sample("fold", normal(12, 18), (6, 7), (2, 3), (2, 1), (1, 2), (1, 3)),
    Sample("fold", normal(0, 8, 4), 4, 2, stride=2),
]
