"""The analysis of a given controller: its score, margins and robustness, and the performance bound."""
