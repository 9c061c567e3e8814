"""What every other folder uses: errors, and which files are the project's own."""
