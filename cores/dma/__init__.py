"""The way to DRAM: the loader and its bursts in the array's domain, and the port in the system's."""
