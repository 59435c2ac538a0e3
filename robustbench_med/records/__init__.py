"""What a checkpoint says of itself, as types that need no torch. Run folders hold copies of them."""
