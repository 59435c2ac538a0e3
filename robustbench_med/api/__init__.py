"""The public functions. Each does what a command does, and its keywords are the command's options."""
