"""From orchard recordings and LabelMe files to a leak-free segmentation data set."""
