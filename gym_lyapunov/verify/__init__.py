"""Proofs that a sampled, saturated loop stays within its limits and converges."""

from gym_lyapunov.verify.certificate import Certificate, load_certificate
from gym_lyapunov.verify.proof import certify

__all__ = ["Certificate", "certify", "load_certificate"]
