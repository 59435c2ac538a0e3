"""What every other package uses. None of it needs torch.

Telling the user:  errors, caveats, console
Names:             classes, conditions, names
Stored files:      storage, places
Users' own code:   references, user_files, local_imports, code_digests
"""
