"""Generated Qlib programs, run under stock Qlib and under the patches, and compared. See README.md here."""
