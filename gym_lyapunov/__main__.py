"""The entry point of `python -m gym_lyapunov`, which runs the command line."""

from gym_lyapunov.cli import main

if __name__ == "__main__":
    main()
