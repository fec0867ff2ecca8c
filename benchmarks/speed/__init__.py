"""Each feature beside its fastest peer."""
