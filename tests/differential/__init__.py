"""Random programs, on which the back ends must agree."""
