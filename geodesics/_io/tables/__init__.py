"""Users' tables: read them, choose their columns, and encode those as arrays."""
