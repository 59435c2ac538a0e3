"""How torch computes here: devices, batches of pixels, random numbers and torchrun's ranks."""
