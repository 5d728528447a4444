"""The block Krylov solver."""
