"""Files by path or URL, on any file system."""
