"""The language server. `server` handles the protocol; the other modules query a `DocumentAnalysis`."""
