"""What nextpnr made, and the checks that it is what was asked."""
