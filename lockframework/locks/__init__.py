"""The objects that applications use: services, context managers, leases and `@locked`."""
