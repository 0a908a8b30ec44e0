"""What holds a score back, how high it could be, and how it fares beyond the spec."""
