"""The client-side state of acquire calls and leases, and the options that they use."""
