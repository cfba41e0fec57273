"""Black-box scenarios in which a server may not know a grant that a holder still relies on."""
