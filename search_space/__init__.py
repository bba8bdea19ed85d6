"""Architectures as data: their specs, cost, modules and the spaces they are drawn from."""
