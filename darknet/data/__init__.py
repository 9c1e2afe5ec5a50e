"""Pictures, data sets and augmentation."""
