"""The image processing that corruptions share, batched and independent of the batch."""
