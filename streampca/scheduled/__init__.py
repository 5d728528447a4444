"""Steps that run again and again on growing inputs, and take in each row once."""
