PATIENCE_SECONDS = 600
"""How long a test waits for what is sure to come. Only one that fails waits so long."""
