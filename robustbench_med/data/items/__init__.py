"""A user's own dataset: the forms that it may have, and how its items become images, labels and masks."""
