"""The aggregated API server: TLS, who is calling, may they, and the wire format."""
