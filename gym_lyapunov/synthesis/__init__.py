"""Finding a controller: the merit that all are tuned to, and the searches for PID, LQR, MPC and networks."""
