"""The cases, one op a file: PUBLISHED, LAYOUTS and BACKWARD are the op's table in each suite."""
