"""Formats shared by gateware, firmware and host. This package imports nothing else of ours."""
