"""What every other package uses: errors, notes, files, tables and conditions. None of it needs torch."""
