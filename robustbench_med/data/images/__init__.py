"""Image files as pixels: finding, decoding, fitting to the protocol size, and the cache."""
