"""The options that users give, each declared once as a field of a typed group.

A field gives the command line's flag with its help, the Python keyword and the key of a study file:
`cli.command`, `api.keywords` and `studies.definition` read the declarations.
"""
