"""Steps that several tasks take."""
