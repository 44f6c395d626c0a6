"""The certificate file format."""
