"""Growing a cover of closed cells, for any goal."""
