"""Jobs larger than memory, on workers of 2 GB. They work in the folder that TMPDIR names, and clean up."""
