"""Samples of the convolutions."""

from fvjp._samples.sample import Sample, integers, normal

TABLE = [
    Sample("conv1d", normal(2, 2, 5), normal(3, 2, 2), normal(3), 2, 1),
    Sample("conv1d", normal(4, 7), normal(6, 2, 4), padding="same", dilation=3, groups=2),
    Sample("conv1d", integers(5, 1, 2, 5), integers(5, 3, 2, 2), padding="valid"),
    Sample("conv2d", normal(1, 2, 3, 3), normal(2, 2, 2, 2), normal(2), padding=(1, 0)),
    Sample("conv2d", normal(2, 4, 7, 6), normal(6, 2, 3, 2), normal(6), (2, 3), (2, 1), (1, 2), 2),
    Sample("conv2d", normal(2, 3, 5, 6), normal(6, 1, 3, 3), stride=2, padding=1, groups=3),
    Sample("conv2d", normal(2, 4, 5), normal(3, 2, 2, 3), padding="same"),
    Sample("conv2d", normal(2, 3, 4, 5), normal(2, 3, 1, 1), stride=2, padding=2),
    Sample("conv2d", normal(0, 2, 4, 4), normal(3, 2, 3, 3), normal(3)),
    Sample("conv3d", normal(1, 1, 2, 3, 3), normal(2, 1, 2, 2, 2), normal(2)),
    Sample("conv3d", normal(2, 4, 4, 5, 3), normal(2, 2, 2, 3, 1), None, (1, 2, 2), 1, 2, 2),
    Sample("conv_transpose1d", normal(2, 2, 3), normal(2, 3, 3), normal(3), 2, 1, 1),
    Sample("conv_transpose1d", normal(2, 4), normal(2, 1, 2), output_padding=2, dilation=3),
    Sample("conv_transpose2d", normal(1, 2, 2, 2), normal(2, 2, 2, 3), normal(2), 2, (0, 1)),
    Sample("conv_transpose2d", normal(2, 4, 3, 4), normal(4, 3, 3, 2), None, (2, 3), 1, (1, 2), 2),
    Sample("conv_transpose2d", normal(3, 4, 3), normal(3, 1, 2, 2), None, 2, 3, 1, 3, (2, 3)),
    Sample("conv_transpose2d", normal(0, 2, 3, 3), normal(2, 3, 2, 2), normal(3)),
    Sample("conv_transpose3d", normal(1, 2, 2, 1, 2), normal(2, 1, 2, 2, 2), normal(1), (1, 2, 1)),
    Sample("conv_transpose3d", normal(2, 2, 3, 2, 3), normal(2, 2, 3, 2, 1), None, 2, 1, 1, 2, 2),
]
