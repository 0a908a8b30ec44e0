"""Linear models of sampled plants and loops: linearisation, stability, margins and Riccati equations."""
