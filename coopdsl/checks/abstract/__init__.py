"""The abstract interpreter with which the rules trace a workgroup."""
