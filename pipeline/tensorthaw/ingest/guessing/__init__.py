"""A guess, from a sample of a log's rows, at the settings that read it: what `init` proposes."""
