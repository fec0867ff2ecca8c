"""The components of a log: a rank that holds on independent halves of time, and the model at that rank."""
