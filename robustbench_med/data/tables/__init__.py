"""Users' label tables: their columns, their labels, their patients, and the files that their ids name."""
