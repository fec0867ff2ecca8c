"""The transforms behind `Tensor.sel`, `anomalies`, `detrend`, `centre`, `scale`, `weights` and `stack`."""
