"""The saved-file formats."""
