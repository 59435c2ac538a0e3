"""From a user's files to a `Dataset`. Begin with `dataset.open_dataset`, which takes the steps in order:

layouts/   a reader finds the images and their labels, and yields a `Source`
targets/   the task reads the labels: as classes, as findings, or from masks/
tables/    label tables, and the lesions and patients of the images
images/    decoding, and the fit to the protocol size, which are cached
splits     train, val and test
"""
