"""From source folders to a data set: inspect each image, select and split, write, describe."""

from orchard_data.build.pipeline import build_dataset
from orchard_data.build.summary import Summary

__all__ = ["Summary", "build_dataset"]
