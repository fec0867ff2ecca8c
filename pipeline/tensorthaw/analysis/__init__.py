"""From a tensor and its windows to the model that suits them, with its course in time."""
